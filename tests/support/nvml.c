/* A stand-in for libnvidia-ml.so.1, with the calls that detection makes.
 *
 * driver.py compiles it and sets the NVML_SIM_* variables that describe the machine. With
 * OLD_DRIVER defined, the calls that came with later drivers are left out of the library.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };
enum { NVIDIA_VENDOR_ID = 0x10de };

/* A handle is the GPU's index plus one, so that none is a null pointer. */
typedef size_t Device;

typedef struct {
    unsigned long long total, free, used;
} Memory;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

static const char *setting(const char *key, Device device) {
    char name[64];
    if (device)
        snprintf(name, sizeof name, "NVML_SIM_%s_%zu", key, device - 1);
    else
        snprintf(name, sizeof name, "NVML_SIM_%s", key);
    const char *value = getenv(name);
    return value ? value : "";
}

static int number(const char *key, Device device) { return atoi(setting(key, device)); }

static int copy(const char *key, Device device, char *text, unsigned size) {
    snprintf(text, size, "%s", setting(key, device));
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    while (number("HANG", 0))
        sleep(1);
    return number("INIT_ERROR", 0);
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) { return copy("DRIVER", 0, text, size); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = number("COUNT", 0);
    return number("COUNT_ERROR", 0);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    if (index >= (unsigned)number("COUNT", 0))
        return INVALID_ARGUMENT;
    *device = index + 1;
    return number("OPEN_ERROR", *device);
}

int nvmlDeviceGetName(Device device, char *text, unsigned size) {
    return copy("NAME", device, text, size);
}

int nvmlDeviceGetUUID(Device device, char *text, unsigned size) {
    return copy("UUID", device, text, size);
}

int nvmlDeviceGetMemoryInfo(Device device, Memory *memory) {
    memory->total = memory->free = (unsigned long long)number("MEMORY", device) << 20;
    return memory->total ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetPciInfo_v3(Device device, PciInfo *pci) {
    unsigned id = strtoul(setting("DEVICE_ID", device), NULL, 16);
    pci->bus = device;
    pci->device_id = id << 16 | NVIDIA_VENDOR_ID;
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return id ? SUCCESS : NOT_SUPPORTED;
}

#ifndef OLD_DRIVER
int nvmlSystemGetCudaDriverVersion(int *version) {
    *version = number("CUDA", 0);
    return *version ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetCudaComputeCapability(Device device, int *major, int *minor) {
    int read = sscanf(setting("CAPABILITY", device), "%d.%d", major, minor);
    return read == 2 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    *current = *pending = number("MIG", device);
    return *current ? SUCCESS : NOT_SUPPORTED;
}
#endif

/* torch insists on these, and asks who else is on a GPU when an allocation fails. */

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, Device *device) {
    (void)address;
    *device = 1;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(Device device, unsigned *count, void *processes) {
    (void)device, (void)processes;
    *count = 0;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = number("CUDA", 0);
    return SUCCESS;
}
