// A test double for libcuda.so.1. FAKE_DRIVER holds its CUDA version, what cuInit returns, the number of GPUs and their
// compute capability, such as "12090 0 4 70".

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int Field(int index) {
  char* text = getenv("FAKE_DRIVER");
  long value = 0;
  for (int i = 0; text != NULL && i <= index; ++i) value = strtol(text, &text, 10);
  return (int)value;
}

int cuInit(unsigned flags) { return flags == 0 ? Field(1) : 1; }
int cuDriverGetVersion(int* version) { return *version = Field(0), 0; }
int cuDeviceGetCount(int* count) { return *count = Field(2), 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Fake GPU %d", device) < 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, 0xa0 + device, 16), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = (size_t)16 << 30, device < 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return *value = attribute == 75 ? Field(3) / 10 : Field(3) % 10, device < 0;
}
int cuGetErrorString(int error, const char** text) { return *text = "fake trouble", error == 0; }
