// What Diecast knows of the ways in which a checkpoint says how it is
// quantised. Anything else could change what a tensor means, and is refused.

#ifndef DIECAST_LIB_CHECKPOINT_SCHEMES_H
#define DIECAST_LIB_CHECKPOINT_SCHEMES_H

#include "diecast/Checkpoint/Safetensors.h"
#include "diecast/Support/Json.h"

namespace diecast {

/// True for a `quant_method` that saves every fp8 weight with a scale that
/// multiplies it.
bool isFp8Method(std::string_view method);

/// Checks a `quantization_config`, or its like, which `file` has under `key`.
/// Throws Error.
void checkScheme(const Json &scheme, std::string_view key,
                 const std::filesystem::path &file);

/// Checks the `__metadata__` of the file that holds `tensor`. Throws Error.
void checkMetadata(const FileTensor &tensor);

/// Checks the JSON that ComfyUI saves as a module's tensor `comfy_quant`.
/// Throws Error.
void checkComfyMarker(const FileTensor &marker);

} // namespace diecast

#endif // DIECAST_LIB_CHECKPOINT_SCHEMES_H
