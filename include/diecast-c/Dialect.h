// Diecast's dialect and passes, for programs that use MLIR's C API.
//
// Link DiecastCompilerC. MLIR's own C functions must use the shared libMLIR, as
// that library does, so link libMLIRCAPIIR.a by its name and not as a CMake
// target, which would bring a second, static MLIR.

#ifndef DIECAST_C_DIALECT_H
#define DIECAST_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Gives mlirGetDialectHandle__diecast__(). Registering it also registers the
/// upstream dialects and interfaces that Diecast's passes need.
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Diecast, diecast);

/// Gives Diecast's passes and pipelines the names that mlirParsePassPipeline
/// reads. It may be called more than once.
void diecastRegisterPasses(void);

/// Whether `attribute` is a `#diecast.format`.
bool diecastAttributeIsAFormat(MlirAttribute attribute);

MlirTypeID diecastFormatAttrGetTypeID(void);

/// `name` is as a policy spells it: "fp8_e4m3:channel". For another, this emits
/// an error at `location` and returns null.
MlirAttribute diecastFormatAttrGetChecked(MlirLocation location,
                                          MlirStringRef name);

/// Valid for as long as the context is.
MlirStringRef diecastFormatAttrGetName(MlirAttribute format);

/// The bits of each code, without scales.
intptr_t diecastFormatAttrGetBitWidth(MlirAttribute format);

bool diecastFormatAttrIsScaled(MlirAttribute format);

/// Whether `type` is a `!diecast.stored`.
bool diecastTypeIsAStored(MlirType type);

MlirTypeID diecastStoredTypeGetTypeID(void);

/// `channelAxes` are the axes that index output features: 0 for a weight that
/// is laid out [out, in]. If there is no such type, this emits an error at
/// `location` and returns null.
MlirType diecastStoredTypeGetChecked(MlirLocation location, intptr_t rank,
                                     const int64_t *shape, MlirAttribute format,
                                     intptr_t numChannelAxes,
                                     const int64_t *channelAxes, bool isShard);

intptr_t diecastStoredTypeGetRank(MlirType type);

/// That of the whole parameter, even for a shard. `axis` is below the rank.
int64_t diecastStoredTypeGetDimSize(MlirType type, intptr_t axis);

MlirAttribute diecastStoredTypeGetFormat(MlirType type);

/// How many values along `axis` share a scale, or 0 if the format has none.
int64_t diecastStoredTypeGetScaleExtent(MlirType type, intptr_t axis);

/// Whether each rank holds only its own rows.
bool diecastStoredTypeIsShard(MlirType type);

/// The bytes of the whole parameter's codes and scales.
int64_t diecastStoredTypeGetByteSize(MlirType type);

#ifdef __cplusplus
}
#endif

#endif // DIECAST_C_DIALECT_H
