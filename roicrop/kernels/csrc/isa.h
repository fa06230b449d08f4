#pragma once

#include <vector>

#include "tasks.h"

namespace roicrop {

// The builds of the kernels that this processor can run, the fastest last.
std::vector<const Kernels*> supported_kernels();

}  // namespace roicrop
