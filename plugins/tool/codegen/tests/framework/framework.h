// What emitted host code uses of the vendor's graph framework.
#pragma once

#include <cstdint>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace ge {
enum graphStatus { GRAPH_SUCCESS, GRAPH_FAILED };
enum DataType {
    DT_FLOAT, DT_FLOAT16, DT_INT8, DT_INT32, DT_UINT8, DT_INT16 = 6, DT_UINT16, DT_UINT32, DT_INT64, DT_UINT64,
    DT_DOUBLE, DT_BOOL, DT_BF16 = 27, DT_HIFLOAT8 = 34, DT_FLOAT8_E5M2, DT_FLOAT8_E4M3FN, DT_FLOAT8_E8M0,
    DT_FLOAT4_E2M1 = 40, DT_FLOAT4_E1M2,
};
}  // namespace ge

namespace Ops::Base {
inline std::string ToString(ge::DataType dtype) { return std::to_string(dtype); }
}  // namespace Ops::Base

namespace gert {
// One type stands for a tensor's shape, its storage shape and its description.
struct Shape {
    std::vector<int64_t> dims;
    ge::DataType dtype;

    size_t GetDimNum() const { return dims.size(); }
    int64_t GetDim(size_t axis) const { return dims.at(axis); }
    void SetDimNum(size_t rank) { dims.resize(rank); }
    void AppendDim(int64_t extent) { dims.push_back(extent); }
    const Shape& GetOriginShape() const { return *this; }
    const Shape& GetStorageShape() const { return *this; }
    ge::DataType GetDataType() const { return dtype; }
    int64_t GetShapeSize() const
    {
        uint64_t size = 1;
        for (const int64_t extent : dims) {
            size *= extent;
        }
        return size;
    }
};
using StorageShape = Shape;
using CompileTimeTensorDesc = Shape;

struct RuntimeAttrs {
    struct Value {
        std::string text;
        std::vector<int64_t> numbers;
        float real;
        bool flag;

        const int64_t* GetData() const { return numbers.data(); }
        size_t GetSize() const { return numbers.size(); }
    };
    std::vector<Value> values;

    const int64_t* GetInt(size_t i) const { return values.at(i).GetData(); }
    const float* GetFloat(size_t i) const { return &values.at(i).real; }
    const bool* GetBool(size_t i) const { return &values.at(i).flag; }
    const char* GetStr(size_t i) const { return values.at(i).text.c_str(); }
    const Value* GetListInt(size_t i) const { return &values.at(i); }
};

struct Platform {
    uint32_t vectorCores, cubeCores;
    uint64_t memoryBytes[5];  // by CoreMemType
};

struct TilingContext {
    Platform platform;
    std::vector<Shape> inputs, outputs;
    RuntimeAttrs attrs;
    uint64_t key = 0, data[128] = {};
    uint32_t blockDim = 0, localMemory = 0, scheduleMode = 0;
    size_t workspace = 0;

    const char* GetNodeName() const { return "node"; }
    Platform* GetPlatformInfo() { return &platform; }
    const RuntimeAttrs* GetAttrs() const { return &attrs; }
    const Shape* GetInputShape(size_t i) const { return &inputs.at(i); }
    const Shape* GetInputDesc(size_t i) const { return &inputs.at(i); }
    Shape* GetOutputShape(size_t i) { return &outputs.at(i); }
    const Shape* GetOutputDesc(size_t i) const { return &outputs.at(i); }
    ge::DataType GetInputDataType(size_t i) const { return inputs.at(i).dtype; }
    void SetOutputDataType(size_t i, ge::DataType dtype) { outputs.at(i).dtype = dtype; }
    template <typename T>
    T* GetTilingData() { return reinterpret_cast<T*>(data); }
    size_t* GetWorkspaceSizes(size_t) { return &workspace; }
    void SetTilingKey(uint64_t value) { key = value; }
    void SetBlockDim(uint32_t value) { blockDim = value; }
    void SetLocalMemorySize(uint32_t value) { localMemory = value; }
    void SetScheduleMode(uint32_t value) { scheduleMode = value; }
};
using InferShapeContext = TilingContext;
using InferDataTypeContext = TilingContext;
struct TilingParseContext;

struct Registration {
    ge::graphStatus (*function)(TilingContext*);

    Registration Tiling(decltype(function) given) const { return {given}; }
    Registration InferShape(decltype(function) given) const { return {given}; }
    Registration InferDataType(decltype(function) given) const { return {given}; }
    template <typename Info>
    Registration TilingParse(ge::graphStatus (*)(TilingParseContext*)) const { return *this; }
};

inline std::string logged;
}  // namespace gert

namespace platform_ascendc {
enum class CoreMemType { UB, L1, L0_A, L0_B, L0_C };
struct PlatformAscendC : gert::Platform {
    explicit PlatformAscendC(const gert::Platform* platform) : gert::Platform(*platform) {}
    uint32_t GetCoreNumAiv() const { return vectorCores; }
    uint32_t GetCoreNumAic() const { return cubeCores; }
    uint32_t GetLibApiWorkSpaceSize() const { return 16 << 20; }
    void GetCoreMemSize(CoreMemType type, uint64_t& bytes) const { bytes = memoryBytes[static_cast<int>(type)]; }
};
}  // namespace platform_ascendc

constexpr int EOK = 0;
inline int memset_s(void* start, size_t, int value, size_t bytes) { return !std::memset(start, value, bytes); }

#define IMPL_OP(Op) const gert::Registration inferDataType = gert::Registration()
#define IMPL_OP_INFERSHAPE(Op) const gert::Registration inferShape = gert::Registration()
#define IMPL_OP_OPTILING(Op) const gert::Registration tiling = gert::Registration()
#define OP_LOGE(context, ...) \
    (gert::logged.resize(400), gert::logged.resize(std::min(399, std::snprintf(gert::logged.data(), 400, __VA_ARGS__))))
#define HOST_INVALID(what, name, found, wanted) \
    gert::logged = std::string(name) + " has " what " " + (found) + ", not " + (wanted)
#define OP_LOGE_FOR_INVALID_DTYPE(node, ...) HOST_INVALID("dtype", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPE(node, ...) HOST_INVALID("shape", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPESIZE(node, ...) HOST_INVALID("size", __VA_ARGS__)
#define OP_CHECK_IF(condition, log, leave) \
    if (condition) {                       \
        log;                               \
        leave;                             \
    }
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer) OP_CHECK_IF((pointer) == nullptr, , return ge::GRAPH_FAILED)
#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)
#define GET_TPL_TILING_KEY(value) (value)
