// The cube's path: GM to L1, L1 to L0, the product, and the way out. A fractal is 16 rows of 32 bytes.
#pragma once

enum QuantMode_t { NoQuant, F322F16, F322BF16 };

namespace host {
// Where (row, column) lies when fractals are `down` apart along the rows and `across` apart along the columns.
template <typename T>
int64_t InFractals(int64_t row, int64_t column, int64_t down, int64_t across)
{
    constexpr int64_t width = 32 / sizeof(T);
    return ((row / 16 * down + column / width * across) * 16 + row % 16) * width + column % width;
}
}  // namespace host

namespace AscendC {
struct Nd2NzParams {
    Nd2NzParams(uint16_t matrices, uint16_t rows, uint32_t columns, uint64_t, uint64_t pitch, uint16_t stripStride,
                uint16_t rowStride, uint32_t)
        : rows(rows), columns(columns), pitch(pitch), stripStride(stripStride), rowStride(rowStride)
    {
        REQUIRE(matrices == 1 && rows <= 16384 && columns <= 65535 && (host::REGISTERS || pitch <= 65535));
    }
    int64_t rows, columns, pitch, stripStride, rowStride;
};

template <typename T>
void DataCopy(LT<T> dst, const GlobalTensor<T>& src, const Nd2NzParams& p)
{
    constexpr int64_t width = 32 / sizeof(T);
    for (int64_t row = 0; row < p.rows; ++row) {
        for (int64_t column = 0; column < p.columns; column += width) {
            const int64_t bytes = std::min(width, p.columns - column) * sizeof(T);
            uint8_t* block = dst.Bytes((column / width * p.stripStride + row * p.rowStride) * 32, 32);
            std::memcpy(std::memset(block, 0, 32), src.Bytes((row * p.pitch + column) * sizeof(T), bytes), bytes);
        }
    }
}

struct LoadData2DParams {
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0;
    bool ifTranspose = false;
};

template <typename T, typename Source>
void LoadData(LT<T> dst, const Source& src, const LoadData2DParams& p)
{
    constexpr int64_t size = 512 / sizeof(T);
    REQUIRE(!p.ifTranspose || sizeof(T) == 2);
    dst.Aligned(512);
    for (int64_t r = 0; r < p.repeatTimes; ++r) {
        for (int64_t i = 0; i < size; ++i) {
            dst.At(r * size + i) = src.At(r * p.srcStride * size + (p.ifTranspose ? i % 16 * 16 + i / 16 : i));
        }
    }
}

struct LoadData2DParamsV2 {
    uint32_t mStartPosition = 0;
    uint16_t mStep = 0, kStep = 0, dstStride = 0;
    int32_t srcStride = 0;
    bool ifTranspose = false;
};

template <typename T>
void LoadData(LT<T> dst, LT<T> src, const LoadData2DParamsV2& p)
{
    REQUIRE(host::REGISTERS && p.mStep <= 255 && p.kStep <= 255);
    REQUIRE(!p.ifTranspose || sizeof(T) == 2 || (sizeof(T) == 1 ? p.mStep : p.kStep) % 2 == 0);
    dst.Aligned(512);
    for (int64_t m = 0; m < p.mStep * 16; ++m) {
        for (int64_t k = 0; k < p.kStep * int64_t(32 / sizeof(T)); ++k) {
            const int64_t to = host::InFractals<T>(p.ifTranspose ? k : m, p.ifTranspose ? m : k, 1, p.dstStride);
            dst.At(to) = src.At(host::InFractals<T>(p.mStartPosition * 16 + m, k, 1, p.srcStride));
        }
    }
}

// Only as the transpose of an image one pixel high, under a filter of one pixel.
template <typename T>
struct LoadData3DParamsV2 {
    uint16_t l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0;
    bool enTranspose = false;
};

template <typename T>
void LoadData(LT<T> dst, LT<T> src, const LoadData3DParamsV2<T>& p)
{
    constexpr int64_t width = 32 / sizeof(T);
    REQUIRE(p.l1H == 1 && p.enTranspose && p.kExtension <= p.channelSize && p.mExtension <= p.l1W);
    const bool left = dst.memory == host::L0A;
    for (int64_t pixel = 0; pixel < p.mExtension; ++pixel) {
        for (int64_t channel = 0; channel < p.kExtension; ++channel) {
            dst.At(host::InFractals<T>(channel, pixel, left ? p.mExtension / width : 1, left ? 1 : p.kExtension / 16)) =
                src.At((channel / width * p.l1W + pixel) * width + channel % width);
        }
    }
}

struct LoadData2dTransposeParams {
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0, dstGap = 0, dstFracGap = 0;
};

template <typename T>
void LoadDataWithTranspose(LT<T> dst, LT<T> src, const LoadData2dTransposeParams& p)
{
    static_assert(sizeof(T) == 1);
    for (int64_t r = 0; r < p.repeatTimes; ++r) {
        for (int64_t i = 0; i < 1024; ++i) {
            dst.At(r * (1 + p.dstGap) * 512 + host::InFractals<T>(i % 32, i / 32, 1 + p.dstFracGap, 0)) =
                src.At(r * p.srcStride * 1024 + i);
        }
    }
}

struct MmadParams {
    uint16_t m = 0, n = 0, k = 0;
    uint8_t unitFlag = 0;
    bool kDirectionAlign = false, cmatrixInitVal = true, disableGemv = false;
};

template <typename C, typename T>
void Mmad(LT<C> c, LT<T> a, LT<T> b, LT<C> bias, const MmadParams& p)
{
    constexpr int64_t width = 32 / sizeof(T);
    REQUIRE(a.memory == host::L0A && b.memory == host::L0B && c.memory == host::L0C);
    REQUIRE(std::max({p.m, p.n, p.k}) <= 4095);
    const int64_t tall = (p.m + 15) / 16, deep = p.kDirectionAlign ? (p.k + 15) / 16 * 2 : (p.k + width - 1) / width;
    const bool plainRow = p.m == 1 && !p.disableGemv;
    std::vector<C> left(p.m * p.k), right(p.n * p.k);
    for (int64_t k = 0; k < p.k; ++k) {
        for (int64_t i = 0; i < p.m; ++i) {
            const int64_t at = host::InFractals<T>(i, k, host::REGISTERS ? 1 : deep, host::REGISTERS ? tall : 1);
            left[i * p.k + k] = a.At(plainRow ? k : at);
        }
        for (int64_t j = 0; j < p.n; ++j) {
            right[j * p.k + k] = b.At(host::InFractals<T>(j, k, 1, (p.n + 15) / 16));
        }
    }
    for (int64_t i = 0; i < p.m; ++i) {
        for (int64_t j = 0; j < p.n; ++j) {
            C& result = c.At((j / 16 * tall * 16 + i) * 16 + j % 16);
            C sum = bias.start ? bias.At(j) : p.cmatrixInitVal ? 0 : result;
            for (const C *x = &left[i * p.k], *y = &right[j * p.k], *end = x + p.k; x < end;) {
                sum += *x++ * *y++;
            }
            result = sum;
        }
    }
}

template <typename C, typename T>
void Mmad(LT<C> c, LT<T> a, LT<T> b, const MmadParams& p) { Mmad(c, a, b, LocalTensor<C>(), p); }

enum class CO2Layout { ROW_MAJOR };
struct FixpipeConfig {
    CO2Layout format;
    bool isToUB;
};

struct FixpipeParamsV220 {
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint8_t unitFlag = 0;
};

template <CO2Layout>
struct FixpipeParamsArch3510 : FixpipeParamsV220 {
    uint8_t dualDstCtl = 0;
};

template <typename T, typename C>
void Fixpipe(const GlobalTensor<T>& dst, LT<C> src, const FixpipeParamsV220& p)
{
    REQUIRE(p.quantPre == (std::is_same_v<T, C> ? NoQuant : std::is_same_v<T, half> ? F322F16 : F322BF16));
    for (int64_t i = 0; i < p.mSize; ++i) {
        for (int64_t j = 0; j < p.nSize; ++j) {
            const T value = src.At((j / 16 * p.srcStride + i) * 16 + j % 16);
            host::Move(dst, (i * p.dstStride + j) * sizeof(T), reinterpret_cast<const uint8_t*>(&value), sizeof(T));
        }
    }
}

// Half of the rows go to each vector core.
template <typename T, typename C, const FixpipeConfig& CONFIG>
void Fixpipe(LT<T> dst, LT<C> src, const FixpipeParamsArch3510<CO2Layout::ROW_MAJOR>& p)
{
    REQUIRE(CONFIG.isToUB && p.dualDstCtl == 1 && p.mSize % 2 == 0);
    for (int64_t i = 0; i < p.mSize; ++i) {
        LocalTensor<T> ub = dst;
        ub.start = host::core->block->Start(host::UB, i / (p.mSize / 2));
        for (int64_t j = 0; j < p.nSize; ++j) {
            ub.At(i % (p.mSize / 2) * p.dstStride + j) = src.At((j / 16 * p.srcStride + i) * 16 + j % 16);
        }
    }
}
}  // namespace AscendC
