#include "isa.h"

namespace roicrop {

namespace builds {
extern const Kernels wide, scalar, avx2, avx512;
}

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found;
#ifdef ROICROP_WIDE
  found.push_back(&builds::wide);
#endif
  found.push_back(&builds::scalar);
#ifdef ROICROP_X86
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back(&builds::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back(&builds::avx512);
  }
#endif
  return found;
}

}  // namespace roicrop
