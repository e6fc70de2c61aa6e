// The names of the inputs and outputs that belong to a backward pass.

#ifndef DIECAST_SUPPORT_GRADIENTNAMES_H
#define DIECAST_SUPPORT_GRADIENTNAMES_H

#include <string_view>

namespace diecast {

/// Before an output's name, it names the input that is that output's gradient.
constexpr std::string_view outputGradientPrefix = "output_grad.";

/// Before an input's name, it names the output that is that input's gradient.
constexpr std::string_view inputGradientPrefix = "input_grad.";

} // namespace diecast

#endif // DIECAST_SUPPORT_GRADIENTNAMES_H
