// Vector calls on UB, in count form and in repeat form.
#pragma once

namespace AscendC {
enum class SELMODE { VSEL_TENSOR_TENSOR_MODE, VSEL_TENSOR_SCALAR_MODE };
enum class ReduceOrder { ORDER_ONLY_VALUE };

struct BinaryRepeatParams {
    uint8_t dstBlk, src0Blk, src1Blk, dstRep, src0Rep, src1Rep;
};
struct UnaryRepeatParams {
    uint16_t dstBlk, srcBlk;
    uint8_t dstRep, srcRep;
};
struct BrcbRepeatParams {
    uint16_t dstBlk, dstRep;
};
struct TransDataTo5HDParams {
    TransDataTo5HDParams(bool dstHigh, bool srcHigh, uint8_t repeats, uint16_t dstRep, uint16_t srcRep)
        : dstHigh(dstHigh), srcHigh(srcHigh), repeats(repeats), dstRep(dstRep), srcRep(srcRep) {}
    int dstHigh, srcHigh, repeats, dstRep, srcRep;
};
}  // namespace AscendC

namespace host {
// An operand, with the blocks between its blocks and between its repeats.
template <typename T>
struct Lanes {
    const AscendC::LocalTensor<T>& tensor;
    int64_t blk = 1, rep = 8;

    T& operator()(int64_t repeat, int64_t lane) const
    {
        constexpr int64_t unit = 32 / sizeof(T);
        REQUIRE(tensor.memory == UB && tensor.address % 32 == 0);
        return tensor.At((repeat * rep + lane / unit * blk) * unit + lane % unit);
    }
};
template <typename T>
Lanes(const AscendC::LocalTensor<T>&, int64_t = 1, int64_t = 8) -> Lanes<T>;

// A repeat reads all its lanes before it writes any. The count form is one long repeat.
template <typename T, typename F>
void Map(Lanes<T> dst, int64_t lanes, int64_t repeats, F result)
{
    REQUIRE(lanes >= 0);
    std::vector<uint64_t> room(lanes);
    T* values = reinterpret_cast<T*>(room.data());
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        for (int64_t lane = 0; lane < lanes; ++lane) {
            values[lane] = result(repeat, lane);
        }
        for (int64_t lane = 0; lane < lanes; ++lane) {
            dst(repeat, lane) = values[lane];
        }
    }
}

template <typename T>
int64_t Mask(uint64_t lanes)
{
    REQUIRE(lanes <= 256 / sizeof(T));
    return lanes;
}

template <typename T>
using Formula = Wide<T> (*)(Wide<T>, Wide<T>, Wide<T>);

template <typename T>
void Apply(Formula<T> f, Lanes<T> dst, Lanes<T> a, Lanes<T> b, int64_t lanes, int64_t repeats)
{
    Map(dst, lanes, repeats, [&](int64_t r, int64_t i) { return f(dst(r, i), a(r, i), b(r, i)); });
}

template <typename T>
void Apply(Formula<T> f, Lanes<T> dst, Lanes<T> a, T scalar, int64_t lanes, int64_t repeats)
{
    Map(dst, lanes, repeats, [&](int64_t r, int64_t i) { return f(dst(r, i), a(r, i), scalar); });
}

// Neighbours are combined in a tree.
template <typename T>
Wide<T> Fold(Formula<T> f, Lanes<T> src, int64_t repeat, int64_t first, int64_t count)
{
    if (count == 1) {
        return src(repeat, first);
    }
    REQUIRE(count > 1);
    const int64_t left = int64_t{1} << std::ilogb(count - 1);
    return T(f(0, Fold(f, src, repeat, first, left), Fold(f, src, repeat, first + left, count - left)));
}

template <typename T, typename F>
void SetBits(const Span& bits, const AscendC::LocalTensor<T>& a, AscendC::CMPMODE mode, uint32_t count, F b)
{
    REQUIRE(REGISTERS || count * sizeof(T) % 256 == 0);
    bits.Aligned();
    for (uint32_t i = 0; i < count; ++i) {
        uint8_t& byte = *bits.Bytes(i / 8, 1);
        byte = (byte & ~(1 << i % 8)) | Holds<T>(mode, Lanes{a}(0, i), b(i)) << i % 8;
    }
}
}  // namespace host

namespace AscendC {
template <typename T>
using LT = const LocalTensor<T>&;

#define DEFINE_BINARY(NAME, RESULT)                                                                           \
    template <typename T>                                                                                     \
    void NAME(LT<T> dst, LT<T> x, LT<T> y, const int32_t& count)                                              \
    {                                                                                                         \
        host::Apply<T>(HOST_FORMULA(T, host::Wide<T>(RESULT)), {dst}, {x}, host::Lanes<T>{y}, count, 1);      \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void NAME(LT<T> dst, LT<T> x, LT<T> y, uint64_t mask, uint8_t repeats, const BinaryRepeatParams& p)       \
    {                                                                                                         \
        host::Apply<T>(HOST_FORMULA(T, host::Wide<T>(RESULT)), {dst, p.dstBlk, p.dstRep},                     \
            {x, p.src0Blk, p.src0Rep}, host::Lanes<T>{y, p.src1Blk, p.src1Rep}, host::Mask<T>(mask), repeats); \
    }
#define DEFINE_ONE_SOURCE(NAME, RESULT, SCALAR, ...)                                                          \
    template <typename T>                                                                                     \
    void NAME(LT<T> dst, LT<T> x, ##__VA_ARGS__, const int32_t& count)                                        \
    {                                                                                                         \
        host::Apply<T>(HOST_FORMULA(T, host::Wide<T>(RESULT)), {dst}, {x}, SCALAR, count, 1);                 \
    }                                                                                                         \
    template <typename T>                                                                                     \
    void NAME(LT<T> dst, LT<T> x, ##__VA_ARGS__, uint64_t mask, uint8_t repeats, const UnaryRepeatParams& p)  \
    {                                                                                                         \
        host::Apply<T>(HOST_FORMULA(T, host::Wide<T>(RESULT)), {dst, p.dstBlk, p.dstRep},                     \
            {x, p.srcBlk, p.srcRep}, SCALAR, host::Mask<T>(mask), repeats);                                   \
    }
#define DEFINE_WITH_SCALAR(NAME, RESULT) DEFINE_ONE_SOURCE(NAME, RESULT, scalar, const T& scalar)
#define DEFINE_UNARY(NAME, RESULT) DEFINE_ONE_SOURCE(NAME, RESULT, T())
HOST_BINARY(DEFINE_BINARY)
HOST_WITH_SCALAR(DEFINE_WITH_SCALAR)
DEFINE_WITH_SCALAR(ShiftLeft, uint64_t(a) << b)
DEFINE_WITH_SCALAR(ShiftRight, a >> b)
HOST_UNARY(DEFINE_UNARY)

template <typename T>
void Duplicate(LT<T> dst, const T& scalar, const int32_t& count)
{
    host::Map<T>({dst}, count, 1, [&](int64_t, int64_t) { return scalar; });
}

template <typename T>
void Duplicate(LT<T> dst, const T& scalar, uint64_t mask, uint8_t repeats, uint16_t blk, uint8_t rep)
{
    host::Map<T>({dst, blk, rep}, host::Mask<T>(mask), repeats, [&](int64_t, int64_t) { return scalar; });
}

template <typename T>
void CreateVecIndex(LT<T> dst, const T& first, uint32_t count)
{
    host::Map<T>({dst}, count, 1, [&](int64_t, int64_t i) { return host::Wide<T>(first) + i; });
}

template <typename T, typename U>
void Cast(LT<T> dst, LT<U> src, RoundMode mode, uint32_t count)
{
    host::Map<T>({dst}, count, 1, [&](int64_t, int64_t i) { return host::Convert<T>(host::Lanes{src}(0, i), mode); });
}

template <typename T, typename U>
void Cast(LT<T> dst, LT<U> src, RoundMode mode, uint64_t mask, uint8_t repeats, const UnaryRepeatParams& p)
{
    const host::Lanes<U> from{src, p.srcBlk, p.srcRep};
    host::Map<T>({dst, p.dstBlk, p.dstRep}, host::Mask<U>(host::Mask<T>(mask)), repeats,
                 [&](int64_t r, int64_t i) { return host::Convert<T>(from(r, i), mode); });
}

template <typename T, typename U>
void Compare(LT<U> bits, LT<T> a, LT<T> b, CMPMODE mode, uint32_t count)
{
    host::SetBits(bits, a, mode, count, [&](int64_t i) { return host::Lanes{b}(0, i); });
}

template <typename T, typename U>
void Compares(LT<U> bits, LT<T> a, T b, CMPMODE mode, uint32_t count)
{
    host::SetBits(bits, a, mode, count, [&](int64_t) { return b; });
}

template <typename T, typename U, typename Other>
void Select(LT<T> dst, LT<U> bits, LT<T> a, const Other& b, SELMODE mode, uint32_t count)
{
    constexpr bool scalar = std::is_same_v<Other, T>;
    REQUIRE(scalar == (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE));
    host::Map<T>({dst}, count, 1, [&](int64_t, int64_t i) -> T {
        if (*bits.Bytes(i / 8, 1) >> i % 8 & 1) {
            return host::Lanes{a}(0, i);
        }
        if constexpr (scalar) {
            return b;
        } else {
            return host::Lanes{b}(0, i);
        }
    });
}

template <typename T>
void Gather(LT<T> dst, LT<T> src, LT<uint32_t> offsets, uint32_t base, uint32_t count)
{
    host::Map<T>({dst}, count, 1, [&](int64_t, int64_t i) {
        return *reinterpret_cast<T*>(src.Bytes(uint32_t(base + host::Lanes{offsets}(0, i)), sizeof(T)));
    });
}

template <typename T>
void Brcb(LT<T> dst, LT<T> src, uint8_t repeats, const BrcbRepeatParams& p)
{
    host::Map<T>({dst, p.dstBlk, p.dstRep}, 256 / sizeof(T), repeats,
                 [&](int64_t r, int64_t i) { return host::Lanes{src}(0, r * 8 + i * sizeof(T) / 32); });
}

#define DEFINE_REDUCTIONS(HOW, RESULT)                                                                              \
    template <typename T>                                                                                           \
    void Reduce##HOW(LT<T> dst, LT<T> src, LT<T> tmp, int32_t count)                                                \
    {                                                                                                               \
        dst.At(0) = host::Fold<T>(HOST_FORMULA(T, RESULT), {src}, 0, 0, count);                                     \
    }                                                                                                               \
    template <typename T, typename... Order>                                                                        \
    void WholeReduce##HOW(LT<T> dst, LT<T> src, int32_t mask, int32_t repeats, int32_t dstRep, int32_t srcBlk,      \
                          int32_t srcRep, Order...)                                                                 \
    {                                                                                                               \
        static_assert(sizeof...(Order) == (#HOW[0] == 'M'), "without ORDER_ONLY_VALUE, indices are stored too");    \
        REQUIRE(repeats <= 255);                                                                                    \
        for (int64_t r = 0; r < repeats; ++r) {                                                                     \
            dst.At(r * dstRep) = host::Fold<T>(HOST_FORMULA(T, RESULT), {src, srcBlk, srcRep}, r, 0, host::Mask<T>(mask)); \
        }                                                                                                           \
    }                                                                                                               \
    template <typename T>                                                                                           \
    void BlockReduce##HOW(LT<T> dst, LT<T> src, int32_t repeats, int32_t mask, int32_t dstRep, int32_t srcBlk,      \
                          int32_t srcRep)                                                                           \
    {                                                                                                               \
        constexpr int64_t unit = 32 / sizeof(T);                                                                    \
        REQUIRE(repeats <= 255);                                                                                    \
        for (int64_t r = 0; r < repeats; ++r) {                                                                     \
            for (int64_t at = 0; at < host::Mask<T>(mask); at += unit) {                                            \
                dst.At(r * dstRep * 8 + at / unit) =                                                                \
                    host::Fold<T>(HOST_FORMULA(T, RESULT), {src, srcBlk, srcRep}, r, at, std::min(unit, mask - at)); \
            }                                                                                                       \
        }                                                                                                           \
    }
DEFINE_REDUCTIONS(Sum, a + b)
DEFINE_REDUCTIONS(Max, host::Larger(a, b))
DEFINE_REDUCTIONS(Min, host::Smaller(a, b))

// Column j of the 16 source blocks becomes 16 elements: one block, two for 32-bit types, or half of one for 8-bit.
template <typename T>
void TransDataTo5HD(uint64_t dsts[16], uint64_t srcs[16], const TransDataTo5HDParams& p)
{
    constexpr int unit = 32 / sizeof(T), parts = sizeof(T) == 4 ? 2 : 1, bytes = sizeof(T) == 1;
    for (int repeat = 0; repeat < p.repeats; ++repeat) {
        const int r = p.repeats == 1 ? 1 : repeat;
        for (int j = 0; j < 16 / parts; ++j) {
            for (int i = 0; i < 16; ++i) {
                T* dst = reinterpret_cast<T*>(dsts[j * parts + i / unit]) + r * p.dstRep * unit;
                const T* src = reinterpret_cast<T*>(srcs[i]) + r * p.srcRep * unit;
                dst[i % unit + 16 * bytes * p.dstHigh] = src[j + 16 * bytes * p.srcHigh];
            }
        }
    }
}
}  // namespace AscendC
