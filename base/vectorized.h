#ifndef BASE_VECTORIZED_H_
#define BASE_VECTORIZED_H_

// Compiles a function once for each vector width and picks one at run time. The sanitizers' hooks would run in the
// picker, before they are set up.
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define LOCKSTEP_VECTORIZED
#else
#define LOCKSTEP_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#endif

#endif  // BASE_VECTORIZED_H_
