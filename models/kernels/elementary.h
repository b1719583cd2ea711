#ifndef MODELS_KERNELS_ELEMENTARY_H_
#define MODELS_KERNELS_ELEMENTARY_H_

#include <cstdint>

// Elementary functions with the same result on every CPU that HasPortableArithmetic. The C library's and LibTorch's
// differ with the instruction set and the release.
namespace lockstep::models {

// Whether the CPU has AVX2 and FMA, on which all of Lockstep's float32 kernels round alike.
bool HasPortableArithmetic();

void Exponentiate(float* values, int64_t count);
double Logarithm(double value);
double Cosine(double angle);
double Power(double base, double exponent);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_ELEMENTARY_H_
