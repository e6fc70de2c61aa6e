// How PTX and LLVM's back end for it spell a target and a dtype.

#ifndef DIECAST_CONVERSION_TOGPU_NVIDIA_PTX_H
#define DIECAST_CONVERSION_TOGPU_NVIDIA_PTX_H

#include "diecast/Artifact/GpuTarget.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/ErrorHandling.h"

namespace diecast {

constexpr llvm::StringLiteral ptxTriple = "nvptx64-nvidia-cuda";

inline std::string getPtxFeatures(const gpuabi::Target &chip) {
  return "+ptx" + std::to_string(chip.ptx);
}

/// For the dtypes in the table of tensor-core instructions.
inline llvm::StringRef getPtxType(DType type) {
  constexpr std::pair<DType, llvm::StringLiteral> names[] = {
      {DType::F32, "f32"}, {DType::BF16, "bf16"}, {DType::F16, "f16"}};
  for (auto [known, name] : names)
    if (known == type)
      return name;
  llvm::reportFatalInternalError("no PTX type for " +
                                 llvm::Twine(getName(type)));
}

} // namespace diecast

#endif // DIECAST_CONVERSION_TOGPU_NVIDIA_PTX_H
