// DataCopy and DataCopyPad. Fields have the vendor's widths, so a value that would not fit is cut here too.
#pragma once

namespace AscendC {
struct DataCopyParams {
    uint16_t blockCount, blockLen, srcGap, dstGap;
};

struct DataCopyExtParams {
    using Stride = std::conditional_t<host::REGISTERS, int64_t, uint32_t>;
    uint16_t blockCount;
    uint32_t blockLen;
    Stride srcStride, dstStride;
    uint32_t rsv;
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = {};
};

template <typename T, uint8_t DIMS>
struct NdDmaParams {
    struct {
        uint64_t srcStride[DIMS];
        uint32_t dstStride[DIMS], size[DIMS];
        uint8_t leftPadding[DIMS], rightPadding[DIMS];
    } loops;
    T constant;
};

template <typename T>
void SetAtomicAdd()
{
    host::core->atomic = [](uint8_t* dst, const uint8_t* src, int64_t bytes) {
        for (size_t i = 0; i < bytes / sizeof(T); ++i) {
            ((T*)dst)[i] = host::Wide<T>(((T*)dst)[i]) + host::Wide<T>(((const T*)src)[i]);
        }
    };
}
inline void DisableDmaAtomic() { host::core->atomic = nullptr; }
inline void NdDmaDci() {}
}  // namespace AscendC

namespace host {
template <typename T>
void Move(const AscendC::GlobalTensor<T>& dst, int64_t offset, const uint8_t* src, int64_t bytes)
{
    core->atomic ? core->atomic(dst.Bytes(offset, bytes), src, bytes) : void(std::memcpy(dst.Bytes(offset, bytes), src, bytes));
}

inline void Move(const Span& dst, int64_t offset, const uint8_t* src, int64_t bytes)
{
    dst.Aligned();
    std::memmove(dst.Bytes(offset, bytes), src, bytes);
}
}  // namespace host

namespace AscendC {
template <template <typename> typename To, template <typename> typename From, typename T, typename U>
void DataCopy(const To<T>& dst, const From<U>& src, const DataCopyParams& params)
{
    if constexpr (std::is_base_of_v<host::Span, To<T>> && std::is_base_of_v<host::Span, From<U>>) {
        src.Aligned();
        if constexpr (sizeof(T) == 4) {
            if (dst.memory == host::BT) {
                for (size_t i = 0; i < params.blockLen * (host::REGISTERS ? 32 : 64) / sizeof(U); ++i) {
                    dst.At(i) = src.At(i);
                }
                return;
            }
        }
    }
    REQUIRE((std::is_same_v<T, U>) && params.blockCount <= 4095);
    const int64_t length = params.blockLen * 32;
    for (int64_t i = 0; i < params.blockCount && length > 0; ++i) {
        host::Move(dst, i * (length + params.dstGap * 32), src.Bytes(i * (length + params.srcGap * 32), length), length);
    }
}

template <template <typename> typename To, template <typename> typename From, typename T>
void DataCopy(const To<T>& dst, const From<T>& src, uint32_t count)
{
    DataCopy(dst, src, DataCopyParams{1, static_cast<uint16_t>(count * sizeof(T) / 32), 0, 0});
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
                 const DataCopyPadExtParams<T>& pad)
{
    REQUIRE(params.blockCount <= 4095 && params.blockLen < 1 << 21 && params.blockLen % sizeof(T) == 0);
    REQUIRE(pad.leftPadding == 0 && pad.rightPadding * sizeof(T) <= 32);
    const int64_t length = params.blockLen, padded = (length + pad.rightPadding * sizeof(T) + 31) / 32 * 32;
    for (int64_t i = 0; i < params.blockCount && length > 0; ++i) {
        const int64_t at = i * (padded + int64_t(params.dstStride) * 32);
        host::Move(dst, at, src.Bytes(i * (length + params.srcStride), length), length);
        std::memset(dst.Bytes(at + length, padded - length), host::UNWRITTEN, padded - length);
        for (int64_t byte = length; byte < padded && pad.isPad && pad.rightPadding; byte += sizeof(T)) {
            dst.At((at + byte) / sizeof(T)) = pad.paddingValue;
        }
    }
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params)
{
    REQUIRE(params.blockCount <= 4095 && params.blockLen < 1 << 21);
    src.Aligned();
    const int64_t length = params.blockLen, pitch = ((length + 31) / 32 + params.srcStride) * 32;
    for (int64_t i = 0; i < params.blockCount && length > 0; ++i) {
        host::Move(dst, i * (length + params.dstStride), src.Bytes(i * pitch, length), length);
    }
}

template <typename T, uint8_t DIMS>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const NdDmaParams<T, DIMS>& params)
{
    static_assert(host::REGISTERS && DIMS <= 5);
    int64_t total = 1;
    for (const uint32_t size : params.loops.size) {
        total *= size;
    }
    for (int64_t i = 0; i < total; ++i) {
        int64_t from = 0, to = 0;
        for (int64_t axis = 0, rest = i; axis < DIMS; rest /= params.loops.size[axis++]) {
            from += rest % params.loops.size[axis] * params.loops.srcStride[axis];
            to += rest % params.loops.size[axis] * params.loops.dstStride[axis];
        }
        dst.At(to) = src.At(from);
    }
}
}  // namespace AscendC
