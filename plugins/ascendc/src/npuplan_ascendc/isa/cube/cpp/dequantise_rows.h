constexpr AscendC::Reg::CastTrait INT8_TO_HALF = {AscendC::Reg::RegLayout::ZERO, AscendC::Reg::SatMode::UNKNOWN,
                                                  AscendC::Reg::MaskMergeMode::ZEROING, AscendC::RoundMode::UNKNOWN};
constexpr AscendC::Reg::CastTrait HALF_TO_BFLOAT = {AscendC::Reg::RegLayout::UNKNOWN, AscendC::Reg::SatMode::UNKNOWN,
                                                    AscendC::Reg::MaskMergeMode::ZEROING, AscendC::RoundMode::CAST_RINT};

// dst = (src + offsets) * scales, in the cube's layout, with one spare row in each strip. If BY_ROW, a row's scale and
// offset are `step` elements after those of the row before; otherwise each column has its own.
template <bool BY_ROW, bool SHIFT, typename T>
__aicore__ inline void DequantiseRows(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<int8_t>& src,
                                      const AscendC::LocalTensor<T>& scales, const AscendC::LocalTensor<T>& offsets,
                                      uint16_t rows, uint32_t columns, uint32_t pitch, uint32_t step)
{
    namespace Reg = AscendC::Reg;
    __ubuf__ T* out = (__ubuf__ T*)dst.GetPhyAddr();
    __ubuf__ int8_t* in = (__ubuf__ int8_t*)src.GetPhyAddr();
    __ubuf__ T* by = (__ubuf__ T*)scales.GetPhyAddr();
    __ubuf__ T* plus = (__ubuf__ T*)offsets.GetPhyAddr();
    const uint16_t passes = (columns + 127) / 128;
    const uint32_t stripRows = rows + 1;
    uint32_t remaining = columns;
    __VEC_SCOPE__ {
        Reg::RegTensor<int8_t> whole;
        Reg::RegTensor<half> halves;
        Reg::RegTensor<T> x, scale, offset;
        for (uint16_t pass = 0; pass < passes; ++pass) {
            Reg::MaskReg lanes = Reg::UpdateMask<T>(remaining);
            if constexpr (!BY_ROW) {
                Reg::LoadAlign(scale, by + pass * 128);
                if constexpr (SHIFT) {
                    Reg::LoadAlign(offset, plus + pass * 128);
                }
            }
            for (uint16_t row = 0; row < rows; ++row) {
                if constexpr (BY_ROW) {
                    Reg::LoadAlign<T, Reg::LoadDist::DIST_BRC_B16>(scale, by + row * step);
                    if constexpr (SHIFT) {
                        Reg::LoadAlign<T, Reg::LoadDist::DIST_BRC_B16>(offset, plus + row * step);
                    }
                }
                Reg::LoadAlign<int8_t, Reg::LoadDist::DIST_UNPACK_B8>(whole, in + row * pitch + pass * 128);
                if constexpr (AscendC::IsSameType<T, half>::value) {
                    Reg::Cast<T, int8_t, INT8_TO_HALF>(x, whole, lanes);
                } else {
                    Reg::Cast<half, int8_t, INT8_TO_HALF>(halves, whole, lanes);
                    Reg::Cast<T, half, HALF_TO_BFLOAT>(x, halves, lanes);
                }
                if constexpr (SHIFT) {
                    Reg::Add(x, x, offset, lanes);
                }
                Reg::Mul(x, x, scale, lanes);
                Reg::StoreAlign<T, Reg::DataCopyMode::DATA_BLOCK_COPY>(out + row * 16 + pass * 128 * stripRows, x,
                                                                       stripRows, lanes);
            }
        }
    }
}
