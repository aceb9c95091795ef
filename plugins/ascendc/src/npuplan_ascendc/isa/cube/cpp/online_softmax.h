constexpr AscendC::Reg::CastTrait TO_WEIGHTS = {AscendC::Reg::RegLayout::ZERO, AscendC::Reg::SatMode::NO_SAT,
                                                AscendC::Reg::MaskMergeMode::ZEROING, AscendC::RoundMode::CAST_RINT};

// If MASKED, drops from `seen` the lanes beyond a row's limit, and moves the limit on to the next 64 columns.
template <bool MASKED>
__aicore__ inline void HideLateColumnsVf(AscendC::Reg::MaskReg& seen, AscendC::Reg::RegTensor<float>& limit,
                                         AscendC::Reg::RegTensor<float>& lanes, AscendC::Reg::MaskReg& all)
{
    namespace Reg = AscendC::Reg;
    if constexpr (MASKED) {
        Reg::Compare<float, AscendC::CMPMODE::LE>(seen, lanes, limit, seen);
        Reg::Adds(limit, limit, -64.0f, all);
    }
}

// The first pass of OnlineSoftmax: the largest score that each row sees.
template <bool MASKED>
__aicore__ inline void FindMaximaVf(__ubuf__ float* scratch, __ubuf__ float* in, __ubuf__ float* last, uint16_t rows,
                                    uint32_t columns, uint32_t pitch, uint16_t passes,
                                    AscendC::Reg::RegTensor<float>& lanes, AscendC::Reg::MaskReg& all)
{
    namespace Reg = AscendC::Reg;
    Reg::RegTensor<float> x, folded, limit;
    for (uint16_t row = 0; row < rows; ++row) {
        uint32_t remaining = columns;
        Reg::Duplicate(folded, -0x1p100f);
        if constexpr (MASKED) {
            Reg::LoadAlign<float, Reg::LoadDist::DIST_BRC_B32>(limit, last + row);
        }
        for (uint16_t pass = 0; pass < passes; ++pass) {
            Reg::MaskReg seen = Reg::UpdateMask<float>(remaining);
            HideLateColumnsVf<MASKED>(seen, limit, lanes, all);
            Reg::LoadAlign(x, in + row * pitch + pass * 64);
            Reg::Max<float, Reg::MaskMergeMode::MERGING>(folded, folded, x, seen);
        }
        Reg::Reduce<Reg::ReduceType::MAX>(x, folded, all);
        Reg::StoreAlign<float, Reg::StoreDist::DIST_FIRST_ELEMENT_B32>(scratch + row, x, all);
    }
}

// The second pass of OnlineSoftmax: the weights, and the sum of each row of them.
template <bool MASKED, typename T>
__aicore__ inline void WeighRowsVf(__ubuf__ T* out, __ubuf__ float* scratch, __ubuf__ float* in, __ubuf__ float* maxima,
                                   __ubuf__ float* last, uint16_t rows, uint32_t columns, uint32_t pitch,
                                   uint16_t passes, float scale, AscendC::Reg::RegTensor<float>& lanes,
                                   AscendC::Reg::MaskReg& all, AscendC::Reg::MaskReg& fourBlocks)
{
    namespace Reg = AscendC::Reg;
    Reg::RegTensor<float> x, folded, top, limit;
    Reg::RegTensor<T> narrow, packed;
    for (uint16_t row = 0; row < rows; ++row) {
        uint32_t remaining = columns;
        Reg::Duplicate(folded, 0.0f);
        Reg::LoadAlign<float, Reg::LoadDist::DIST_BRC_B32>(top, maxima + row);
        if constexpr (MASKED) {
            Reg::LoadAlign<float, Reg::LoadDist::DIST_BRC_B32>(limit, last + row);
        }
        for (uint16_t pass = 0; pass < passes; ++pass) {
            Reg::MaskReg seen = Reg::UpdateMask<float>(remaining);
            HideLateColumnsVf<MASKED>(seen, limit, lanes, all);
            Reg::LoadAlign(x, in + row * pitch + pass * 64);
            Reg::Muls(x, x, scale, seen);
            Reg::ExpSub(x, x, top, seen);  // lanes that are not seen become zero
            Reg::Add(folded, folded, x, all);
            Reg::Cast<T, float, TO_WEIGHTS>(narrow, x, all);
            Reg::Pack((Reg::RegTensor<uint16_t>&)packed, (Reg::RegTensor<uint32_t>&)narrow);
            Reg::StoreAlign<T, Reg::DataCopyMode::DATA_BLOCK_COPY>(out + row * 16 + pass * 64 * rows, packed, rows,
                                                                   fourBlocks);
        }
        Reg::Reduce<Reg::ReduceType::SUM>(x, folded, all);
        Reg::StoreAlign<float, Reg::StoreDist::DIST_FIRST_ELEMENT_B32>(scratch + row, x, all);
    }
}

// One step of a running softmax. `state` is 64 maxima, 64 sums and 64 of scratch. dst gets the weights, not yet
// normalised, in the cube's layout, and `factors` what earlier results shrink by. If MASKED, a row sees the columns
// up to its limit.
template <bool MASKED, typename T>
__aicore__ inline void OnlineSoftmax(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<float>& scores,
                                     const AscendC::LocalTensor<float>& state,
                                     const AscendC::LocalTensor<float>& factors, uint16_t rows, uint32_t columns,
                                     uint32_t pitch, float scale, const AscendC::LocalTensor<float>& limits,
                                     float firstColumn)
{
    namespace Reg = AscendC::Reg;
    __ubuf__ T* out = (__ubuf__ T*)dst.GetPhyAddr();
    __ubuf__ float* in = (__ubuf__ float*)scores.GetPhyAddr();
    __ubuf__ float* maxima = (__ubuf__ float*)state.GetPhyAddr();
    __ubuf__ float* sums = maxima + 64;
    __ubuf__ float* scratch = maxima + 128;
    __ubuf__ float* shrink = (__ubuf__ float*)factors.GetPhyAddr();
    __ubuf__ float* last = (__ubuf__ float*)limits.GetPhyAddr();
    const uint16_t passes = (columns + 63) / 64;
    uint32_t rowCount = rows;
    uint32_t weightCount = 64;
    __VEC_SCOPE__ {
        Reg::RegTensor<float> x, folded, top, factor, lanes;
        Reg::MaskReg all = Reg::CreateMask<float>();
        Reg::MaskReg eachRow = Reg::UpdateMask<float>(rowCount);
        Reg::MaskReg fourBlocks = Reg::UpdateMask<T>(weightCount);
        Reg::Arange(lanes, firstColumn);

        FindMaximaVf<MASKED>(scratch, in, last, rows, columns, pitch, passes, lanes, all);
        Reg::LocalMemBar<Reg::MemType::VEC_STORE, Reg::MemType::VEC_LOAD>();

        Reg::LoadAlign(x, maxima);
        Reg::LoadAlign(top, scratch);
        Reg::Muls(top, top, scale, eachRow);
        Reg::Max(top, top, x, eachRow);
        Reg::ExpSub(factor, x, top, eachRow);
        Reg::StoreAlign(maxima, top, eachRow);
        Reg::StoreAlign(shrink, factor, eachRow);
        // The next loop reads the maxima just stored, and overwrites the scratch just read.
        Reg::LocalMemBar<Reg::MemType::VEC_ALL, Reg::MemType::VEC_ALL>();

        WeighRowsVf<MASKED>(out, scratch, in, maxima, last, rows, columns, pitch, passes, scale, lanes, all,
                            fourBlocks);
        Reg::LocalMemBar<Reg::MemType::VEC_STORE, Reg::MemType::VEC_LOAD>();

        Reg::LoadAlign(folded, sums);
        Reg::LoadAlign(x, scratch);
        Reg::MulDstAdd(folded, factor, x, eachRow);
        Reg::StoreAlign(sums, folded, eachRow);
    }
}
