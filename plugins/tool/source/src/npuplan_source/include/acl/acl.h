// The calls of the ACL runtime that a `main` makes. There is one device, and all work ends before its call returns.
// acl_memory.py checks the memory calls.
#pragma once

#include <stdio.h>

#include "npuplan/numbers.h"
#include "npuplan/runtime.h"

using aclError = int;
using aclFloat16 = uint16_t;
using aclrtContext = void*;
using aclrtEvent = void*;
using aclrtStream = void*;
constexpr aclError ACL_SUCCESS = 0;
constexpr aclError ACL_ERROR_NONE = 0;
constexpr aclError ACL_ERROR_INVALID_PARAM = 100000;
constexpr aclError ACL_ERROR_BAD_ALLOC = 200000;

enum aclrtRunMode { ACL_DEVICE, ACL_HOST };
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEFAULT,
};
enum aclrtDevAttr {
    ACL_DEV_ATTR_AICORE_CORE_NUM = 101,
    ACL_DEV_ATTR_CUBE_CORE_NUM = 102,
    ACL_DEV_ATTR_VECTOR_CORE_NUM = 201,
};

namespace npuplan {

inline char aclHandle;  // stands for every stream and context

struct AclEvent {
    static constexpr int64_t NOT_RECORDED = -1;
    int64_t earlierLaunches = NOT_RECORDED;
};

template <typename T, typename Value>
aclError Give(T* place, Value value)
{
    *place = value;
    return ACL_SUCCESS;
}

inline aclError AclAllocate(void** address, size_t bytes, bool onHost, Where at)
{
    if (bytes == 0) {
        return ACL_ERROR_INVALID_PARAM;
    }
    *address = Message("@malloc", at)("bytes", bytes)("on_host", onHost).Ask<void*>();
    return *address != nullptr ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}

inline aclError AclFree(void* address, bool onHost, Where at)
{
    if (address == nullptr) {
        return ACL_ERROR_INVALID_PARAM;
    }
    Message message("@free", at);
    const bool freed = message("address", reinterpret_cast<int64_t>(address))("on_host", onHost).Ask<bool>();
    return freed ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

inline bool HostMayRead(const void* address, size_t bytes, Where at)
{
    return Message("@host_reads", at)("address", reinterpret_cast<int64_t>(address))("bytes", bytes).Ask<bool>();
}

inline bool HostMayWrite(const void* address, size_t room, size_t bytes, Where at)
{
    Message message("@host_writes", at);
    return message("address", reinterpret_cast<int64_t>(address))("room", room)("bytes", bytes).Ask<bool>();
}

}  // namespace npuplan

inline aclError aclInit(const char*) { return ACL_SUCCESS; }
inline aclError aclFinalize() { return ACL_SUCCESS; }
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };
inline aclError aclrtGetLastError(aclrtLastErrLevel) { return ACL_SUCCESS; }  // a fault is a finding instead
inline const char* aclGetRecentErrMsg() { return ""; }
inline aclError aclrtGetRunMode(aclrtRunMode* mode) { return npuplan::Give(mode, ACL_HOST); }
inline aclError aclrtGetDeviceCount(uint32_t* count) { return npuplan::Give(count, 1); }
inline aclError aclrtGetDevice(int32_t* device) { return npuplan::Give(device, 0); }
inline aclError aclrtSetDevice(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtResetDevice(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtResetDeviceForce(int32_t) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeDevice() { return ACL_SUCCESS; }
inline aclError aclrtCreateContext(aclrtContext* context, int32_t)
{
    return npuplan::Give(context, &npuplan::aclHandle);
}
inline aclError aclrtSetCurrentContext(aclrtContext) { return ACL_SUCCESS; }
inline aclError aclrtDestroyContext(aclrtContext) { return ACL_SUCCESS; }
inline aclError aclrtCreateStream(aclrtStream* stream) { return npuplan::Give(stream, &npuplan::aclHandle); }
inline aclError aclrtDestroyStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtDestroyStreamForce(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeStreamWithTimeout(aclrtStream, int32_t) { return ACL_SUCCESS; }
inline aclError aclrtCreateEvent(aclrtEvent* event) { return npuplan::Give(event, new npuplan::AclEvent); }
inline aclError aclrtStreamWaitEvent(aclrtStream, aclrtEvent) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeEvent(aclrtEvent) { return ACL_SUCCESS; }

inline aclError aclrtDestroyEvent(aclrtEvent event)
{
    delete static_cast<npuplan::AclEvent*>(event);
    return ACL_SUCCESS;
}

inline aclError aclrtRecordEvent(aclrtEvent event, aclrtStream, NPUPLAN_AT)
{
    if (event == nullptr) {
        return ACL_ERROR_INVALID_PARAM;
    }
    static_cast<npuplan::AclEvent*>(event)->earlierLaunches = npuplan::Message("@launches", at).Ask<int64_t>();
    return ACL_SUCCESS;
}

// The predicted time of the launches between two events. It fails if one of them has no time.
inline aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end, NPUPLAN_AT)
{
    if (start == nullptr || end == nullptr) {
        return ACL_ERROR_INVALID_PARAM;
    }
    const int64_t first = static_cast<npuplan::AclEvent*>(start)->earlierLaunches;
    const int64_t last = static_cast<npuplan::AclEvent*>(end)->earlierLaunches;
    if (first == npuplan::AclEvent::NOT_RECORDED || last < first) {
        return ACL_ERROR_INVALID_PARAM;
    }
    const float elapsed = npuplan::Message("@elapsed", at)("first", first)("last", last).Ask<float>();
    return __builtin_isnan(elapsed) ? ACL_ERROR_INVALID_PARAM : npuplan::Give(milliseconds, elapsed);
}

inline const char* aclrtGetSocName(NPUPLAN_AT) { return npuplan::Message("@soc_name", at).Ask<const char*>(); }

inline aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value, NPUPLAN_AT)
{
    const char* fact = attribute == ACL_DEV_ATTR_VECTOR_CORE_NUM ? "vector_cores" : "cube_cores";
    return npuplan::Give(value, npuplan::Message("@chip", at)("fact", fact).Ask<int64_t>());
}

inline aclError aclrtMalloc(void** address, size_t bytes, aclrtMemMallocPolicy, NPUPLAN_AT)
{
    return npuplan::AclAllocate(address, bytes, false, at);
}
inline aclError aclrtMallocHost(void** address, size_t bytes, NPUPLAN_AT)
{
    return npuplan::AclAllocate(address, bytes, true, at);
}
inline aclError aclrtFree(void* address, NPUPLAN_AT) { return npuplan::AclFree(address, false, at); }
inline aclError aclrtFreeHost(void* address, NPUPLAN_AT) { return npuplan::AclFree(address, true, at); }

inline aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind, NPUPLAN_AT)
{
    if (bytes == 0) {
        return ACL_SUCCESS;
    }
    if (!npuplan::HostMayRead(src, bytes, at) || !npuplan::HostMayWrite(dst, room, bytes, at)) {
        return ACL_ERROR_INVALID_PARAM;
    }
    memmove(dst, src, bytes);
    return ACL_SUCCESS;
}

inline aclError aclrtMemcpyAsync(
    void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind, aclrtStream, NPUPLAN_AT)
{
    return aclrtMemcpy(dst, room, src, bytes, kind, at);
}

inline aclError aclrtMemset(void* dst, size_t room, int32_t value, size_t bytes, NPUPLAN_AT)
{
    if (!npuplan::HostMayWrite(dst, room, bytes, at)) {
        return ACL_ERROR_INVALID_PARAM;
    }
    memset(dst, value, bytes);
    return ACL_SUCCESS;
}

inline aclError aclrtMemsetAsync(void* dst, size_t room, int32_t value, size_t bytes, aclrtStream, NPUPLAN_AT)
{
    return aclrtMemset(dst, room, value, bytes, at);
}

inline float aclFloat16ToFloat(aclFloat16 bits)
{
    half value;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

inline aclFloat16 aclFloatToFloat16(float number)
{
    const half value = number;
    aclFloat16 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
