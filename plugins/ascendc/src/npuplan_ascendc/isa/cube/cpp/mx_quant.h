namespace Mx {
namespace Reg = AscendC::Reg;
using Bits = Reg::RegTensor<uint32_t>;
using Floats = Reg::RegTensor<float>;
constexpr int16_t FRACTION_BITS = 23;  // of a float
constexpr int8_t SATURATION_BIT = 60;  // of CTRL: while it is 0, each Cast says whether it saturates

template <Reg::RegLayout PART>
constexpr Reg::CastTrait WIDEN = {PART, Reg::SatMode::UNKNOWN, Reg::MaskMergeMode::ZEROING,
                                  AscendC::RoundMode::UNKNOWN};
template <Reg::RegLayout PART, AscendC::RoundMode MODE>
constexpr Reg::CastTrait NARROW = {PART, Reg::SatMode::SAT, Reg::MaskMergeMode::ZEROING, MODE};
template <Reg::RegLayout PART, AscendC::RoundMode MODE>
constexpr Reg::CastTrait PACK = {PART, Reg::SatMode::UNKNOWN, Reg::MaskMergeMode::ZEROING, MODE};
template <typename Y>
constexpr bool IS_FLOAT8 = AscendC::IsSameType<Y, fp8_e4m3fn_t>::value || AscendC::IsSameType<Y, fp8_e5m2_t>::value;

// From groups' largest magnitudes: their e8m0 codes, and the reciprocals of their scales. Inf and NaN give NaN.
template <uint32_t TOP_EXPONENT>
__aicore__ inline void Scales(Bits& code, Bits& factor, Bits& largest, Reg::MaskReg& all)
{
    Bits exponent, constant;
    Reg::MaskReg finite;
    Reg::ShiftRights(exponent, largest, FRACTION_BITS, all);
    Reg::Compares<uint32_t, AscendC::CMPMODE::NE>(finite, exponent, 255u, all);
    Reg::Duplicate(constant, TOP_EXPONENT);
    Reg::Max(code, exponent, constant, all);
    Reg::Sub(code, code, constant, all);
    Reg::Duplicate(constant, 254u);
    Reg::Sub(factor, constant, code, all);
    Reg::ShiftLefts(factor, factor, FRACTION_BITS, all);
    Reg::Maxs(factor, factor, 0x00400000u, all);  // 2^-127 is subnormal
    Reg::Select(code, code, exponent, finite);
    Reg::Duplicate(constant, 0x7fc00000u);
    Reg::Select(factor, factor, constant, finite);
}

// To a bfloat16 in the low half of each lane. Its last bit says whether any were dropped, so it can be rounded again.
__aicore__ inline void RoundToOdd(Bits& x, Bits& lowHalf, Reg::MaskReg& all)
{
    Bits dropped;
    Reg::And(dropped, x, lowHalf, all);
    Reg::Add(dropped, dropped, lowHalf, all);
    Reg::Or(x, x, dropped, all);
    Reg::ShiftRights(x, x, static_cast<int16_t>(16), all);
}

// 256 elements. Lane i of the j-th register gets element 4i + j, so each block of lanes is one group.
template <typename T>
__aicore__ inline void LoadQuad(Floats& a, Floats& b, Floats& c, Floats& d, __ubuf__ T* from, Reg::MaskReg& all)
{
    if constexpr (sizeof(T) == 4) {
        Reg::LoadAlign<T, Reg::LoadDist::DIST_DINTLV_B32>(a, b, from);
        Reg::LoadAlign<T, Reg::LoadDist::DIST_DINTLV_B32>(c, d, from + 128);
        Reg::DeInterleave(a, c, a, c);
        Reg::DeInterleave(b, d, b, d);
    } else {
        Reg::RegTensor<T> even, odd;
        Reg::LoadAlign<T, Reg::LoadDist::DIST_DINTLV_B16>(even, odd, from);
        Reg::Cast<float, T, WIDEN<Reg::RegLayout::ZERO>>(a, even, all);
        Reg::Cast<float, T, WIDEN<Reg::RegLayout::ZERO>>(b, odd, all);
        Reg::Cast<float, T, WIDEN<Reg::RegLayout::ONE>>(c, even, all);
        Reg::Cast<float, T, WIDEN<Reg::RegLayout::ONE>>(d, odd, all);
    }
}

// The largest magnitudes of 8 groups, as bits of T in the first 8 lanes. As integers, NaN is above Inf.
template <typename T>
__aicore__ inline void GroupMaxima(Bits& largest, Bits& magnitude, __ubuf__ T* from, Reg::MaskReg& all)
{
    if constexpr (sizeof(T) == 4) {
        Bits a, b, c, d;
        LoadQuad((Floats&)a, (Floats&)b, (Floats&)c, (Floats&)d, from, all);
        Reg::And(a, a, magnitude, all);
        Reg::And(b, b, magnitude, all);
        Reg::And(c, c, magnitude, all);
        Reg::And(d, d, magnitude, all);
        Reg::Max(a, a, b, all);
        Reg::Max(c, c, d, all);
        Reg::Max(a, a, c, all);
        Reg::ReduceDataBlock<Reg::ReduceType::MAX>(largest, a, all);
    } else {
        Reg::RegTensor<uint16_t> even, odd;
        Reg::LoadAlign<uint16_t, Reg::LoadDist::DIST_DINTLV_B16>(even, odd, (__ubuf__ uint16_t*)from);
        Reg::And((Bits&)even, (Bits&)even, magnitude, all);
        Reg::And((Bits&)odd, (Bits&)odd, magnitude, all);
        Reg::Max(even, even, odd, all);
        Reg::ReduceDataBlock<Reg::ReduceType::MAX>(even, even, all);
        Reg::UnPack(largest, even);
    }
}

// Two registers of floats as one byte of float4 pairs, at byte PART of each lane.
template <typename Y, Reg::RegLayout PART, AscendC::RoundMode MODE>
__aicore__ inline void ToFloat4(Bits& pairs, Bits& first, Bits& second, Bits& lowHalf, Reg::MaskReg& all)
{
    RoundToOdd(first, lowHalf, all);
    RoundToOdd(second, lowHalf, all);
    Reg::ShiftLefts(second, second, static_cast<int16_t>(16), all);
    Reg::Or(first, first, second, all);
    Reg::Cast<Y, bfloat16_t, PACK<PART, MODE>>((Reg::RegTensor<Y>&)pairs, (Reg::RegTensor<bfloat16_t>&)first, all);
}

// 256 elements, times their groups' factors, to Y.
template <typename Y, AscendC::RoundMode MODE, typename T>
__aicore__ inline void ConvertQuad(__ubuf__ uint8_t* to, __ubuf__ T* from, Floats& factor, Bits& lowHalf,
                                   Reg::MaskReg& all)
{
    Floats a, b, c, d;
    Bits y, part;
    LoadQuad(a, b, c, d, from, all);
    Reg::Mul(a, a, factor, all);
    Reg::Mul(b, b, factor, all);
    Reg::Mul(c, c, factor, all);
    Reg::Mul(d, d, factor, all);
    if constexpr (IS_FLOAT8<Y>) {
        Reg::Cast<Y, float, NARROW<Reg::RegLayout::ZERO, MODE>>((Reg::RegTensor<Y>&)y, a, all);
        Reg::Cast<Y, float, NARROW<Reg::RegLayout::ONE, MODE>>((Reg::RegTensor<Y>&)part, b, all);
        Reg::Or(y, y, part, all);
        Reg::Cast<Y, float, NARROW<Reg::RegLayout::TWO, MODE>>((Reg::RegTensor<Y>&)part, c, all);
        Reg::Or(y, y, part, all);
        Reg::Cast<Y, float, NARROW<Reg::RegLayout::THREE, MODE>>((Reg::RegTensor<Y>&)part, d, all);
        Reg::Or(y, y, part, all);
        Reg::StoreAlign((__ubuf__ uint32_t*)to, y, all);
    } else {
        ToFloat4<Y, Reg::RegLayout::ZERO, MODE>(y, (Bits&)a, (Bits&)b, lowHalf, all);
        ToFloat4<Y, Reg::RegLayout::ONE, MODE>(part, (Bits&)c, (Bits&)d, lowHalf, all);
        Reg::Or(y, y, part, all);
        Reg::StoreAlign<uint32_t, Reg::StoreDist::DIST_PACK_B32>((__ubuf__ uint32_t*)to, y, all);
    }
}

// Zeros from each row's end to its next multiple of 64 elements.
template <typename T>
__aicore__ inline void PadRows(__ubuf__ T* x, uint16_t rows, uint32_t columns, uint32_t pitch)
{
    uint32_t kept = columns % 64;
    __VEC_SCOPE__ {
        Reg::RegTensor<T> zeros;
        Reg::MaskReg pair = Reg::CreateMask<T, Reg::MaskPattern::VL64>();
        Reg::MaskReg padding = Reg::UpdateMask<T>(kept);
        Reg::Not(padding, padding, pair);
        Reg::Duplicate((Bits&)zeros, 0u);
        for (uint16_t row = 0; row < rows; ++row) {
            Reg::StoreAlign(x + row * pitch + pitch - 64, zeros, padding);
        }
        Reg::LocalMemBar<Reg::MemType::VEC_STORE, Reg::MemType::VEC_LOAD>();
    }
}

// Groups lie along the rows, which start on multiples of 64 elements. `scratch` has a word for each group.
template <typename Y, uint32_t TOP_EXPONENT, AscendC::RoundMode MODE, typename T>
__aicore__ inline void QuantRows(const AscendC::LocalTensor<uint8_t>& dst, const AscendC::LocalTensor<uint8_t>& scales,
                                 const AscendC::LocalTensor<T>& src, const AscendC::LocalTensor<uint32_t>& scratch,
                                 uint16_t rows, uint32_t columns)
{
    __ubuf__ uint8_t* y = (__ubuf__ uint8_t*)dst.GetPhyAddr();
    __ubuf__ uint32_t* codes = (__ubuf__ uint32_t*)scales.GetPhyAddr();
    __ubuf__ T* x = (__ubuf__ T*)src.GetPhyAddr();
    __ubuf__ uint32_t* words = (__ubuf__ uint32_t*)scratch.GetPhyAddr();
    const uint32_t pitch = (columns + 63) / 64 * 64;
    const uint16_t quads = (rows * pitch + 255) / 256;
    const uint16_t scalePasses = (quads + 7) / 8;
    if (pitch != columns) {
        PadRows(x, rows, columns, pitch);
    }
    const int64_t saturation = AscendC::GetCtrlSpr<SATURATION_BIT, SATURATION_BIT>();
    AscendC::SetCtrlSpr<SATURATION_BIT, SATURATION_BIT>(0);
    __VEC_SCOPE__ {
        Bits magnitude, lowHalf, largest, code, factor;
        Reg::MaskReg all = Reg::CreateMask<uint8_t>();
        Reg::MaskReg eight = Reg::CreateMask<uint32_t, Reg::MaskPattern::VL8>();
        Reg::Duplicate(magnitude, sizeof(T) == 4 ? 0x7fffffffu : 0x7fff7fffu);
        Reg::Duplicate(lowHalf, 0xffffu);
        for (uint16_t quad = 0; quad < quads; ++quad) {
            GroupMaxima(largest, magnitude, x + quad * 256, all);
            Reg::StoreAlign(words + quad * 8, largest, eight);
        }
        Reg::LocalMemBar<Reg::MemType::VEC_STORE, Reg::MemType::VEC_LOAD>();
        for (uint16_t pass = 0; pass < scalePasses; ++pass) {
            Reg::LoadAlign(largest, words + pass * 64);
            if constexpr (sizeof(T) == 2) {
                Reg::Cast<float, T, WIDEN<Reg::RegLayout::ZERO>>((Floats&)largest, (Reg::RegTensor<T>&)largest, all);
            }
            Scales<TOP_EXPONENT>(code, factor, largest, all);
            Reg::StoreAlign<uint32_t, Reg::StoreDist::DIST_PACK4_B32>(codes + pass * 16, code, all);
            Reg::StoreAlign(words + pass * 64, factor, all);
        }
        Reg::LocalMemBar<Reg::MemType::VEC_STORE, Reg::MemType::VEC_LOAD>();
        for (uint16_t quad = 0; quad < quads; ++quad) {
            Reg::LoadAlign<uint32_t, Reg::LoadDist::DIST_E2B_B32>(factor, words + quad * 8);
            ConvertQuad<Y, MODE>(y + quad * (IS_FLOAT8<Y> ? 256 : 128), x + quad * 256, (Floats&)factor, lowHalf, all);
        }
    }
    AscendC::SetCtrlSpr<SATURATION_BIT, SATURATION_BIT>(saturation);
}

template <typename T>
__aicore__ inline void LoadFloats(Floats& x, __ubuf__ T* from, Reg::MaskReg& all)
{
    if constexpr (sizeof(T) == 4) {
        Reg::LoadAlign(x, from);
    } else {
        Reg::RegTensor<T> narrow;
        Reg::LoadAlign<T, Reg::LoadDist::DIST_UNPACK_B16>(narrow, from);
        Reg::Cast<float, T, WIDEN<Reg::RegLayout::ZERO>>(x, narrow, all);
    }
}

// One group of each of 64 columns.
template <typename Y, uint32_t TOP_EXPONENT, AscendC::RoundMode MODE, typename T>
__aicore__ inline void QuantGroup(Bits& code, __ubuf__ uint8_t* y, __ubuf__ T* x, uint16_t rows, uint32_t pitch)
{
    Bits magnitude, lowHalf, largest, factor, value;
    Reg::RegTensor<Y> narrow;
    Reg::MaskReg all = Reg::CreateMask<uint8_t>();
    Reg::MaskReg stored = Reg::CreateMask<uint32_t, IS_FLOAT8<Y> ? Reg::MaskPattern::ALL : Reg::MaskPattern::VL32>();
    Reg::Duplicate(magnitude, 0x7fffffffu);
    Reg::Duplicate(lowHalf, 0xffffu);
    Reg::Duplicate(largest, 0u);
    for (uint16_t row = 0; row < rows; ++row) {
        LoadFloats((Floats&)value, x + row * pitch, all);
        Reg::And(value, value, magnitude, all);
        Reg::Max(largest, largest, value, all);
    }
    Scales<TOP_EXPONENT>(code, factor, largest, all);
    for (uint16_t row = 0; row < rows; ++row) {
        LoadFloats((Floats&)value, x + row * pitch, all);
        Reg::Mul((Floats&)value, (Floats&)value, (Floats&)factor, all);
        if constexpr (IS_FLOAT8<Y>) {
            Reg::Cast<Y, float, NARROW<Reg::RegLayout::ZERO, MODE>>(narrow, (Floats&)value, all);
        } else {
            RoundToOdd(value, lowHalf, all);
            Reg::Pack((Reg::RegTensor<uint16_t>&)value, value);
            Reg::Cast<Y, bfloat16_t, PACK<Reg::RegLayout::ZERO, MODE>>(narrow, (Reg::RegTensor<bfloat16_t>&)value, all);
        }
        __ubuf__ uint32_t* to = (__ubuf__ uint32_t*)(y + row * (IS_FLOAT8<Y> ? pitch : pitch / 2));
        Reg::StoreAlign<uint32_t, Reg::StoreDist::DIST_PACK4_B32>(to, (Bits&)narrow, stored);
    }
}

// Groups lie down the columns of at most 64 rows. Each column's two codes lie together.
template <typename Y, uint32_t TOP_EXPONENT, AscendC::RoundMode MODE, typename T>
__aicore__ inline void QuantColumns(const AscendC::LocalTensor<uint8_t>& dst,
                                    const AscendC::LocalTensor<uint8_t>& scales, const AscendC::LocalTensor<T>& src,
                                    uint16_t rows, uint32_t columns)
{
    __ubuf__ uint8_t* y = (__ubuf__ uint8_t*)dst.GetPhyAddr();
    __ubuf__ uint32_t* codes = (__ubuf__ uint32_t*)scales.GetPhyAddr();
    __ubuf__ T* x = (__ubuf__ T*)src.GetPhyAddr();
    constexpr uint32_t PASS_BYTES = IS_FLOAT8<Y> ? 64 : 32;
    const uint16_t passes = (columns + 63) / 64;
    const uint32_t pitch = passes * 64;
    const uint16_t upper = rows < 32 ? rows : 32;
    const uint16_t lower = rows - upper;
    const int64_t saturation = AscendC::GetCtrlSpr<SATURATION_BIT, SATURATION_BIT>();
    AscendC::SetCtrlSpr<SATURATION_BIT, SATURATION_BIT>(0);
    __VEC_SCOPE__ {
        Bits first, second;
        Reg::MaskReg all = Reg::CreateMask<uint8_t>();
        for (uint16_t pass = 0; pass < passes; ++pass) {
            QuantGroup<Y, TOP_EXPONENT, MODE>(first, y + pass * PASS_BYTES, x + pass * 64, upper, pitch);
            QuantGroup<Y, TOP_EXPONENT, MODE>(second, y + (32 * passes + pass) * PASS_BYTES,
                                              x + (32 * passes + pass) * 64, lower, pitch);
            Reg::ShiftLefts(second, second, static_cast<int16_t>(8), all);
            Reg::Or(first, first, second, all);
            Reg::StoreAlign<uint32_t, Reg::StoreDist::DIST_PACK_B32>(codes + pass * 32, first, all);
        }
    }
    AscendC::SetCtrlSpr<SATURATION_BIT, SATURATION_BIT>(saturation);
}
}  // namespace Mx
