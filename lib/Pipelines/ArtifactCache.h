// Keeps compiled artifacts in a folder, by a hash of what they were made from.

#ifndef DIECAST_LIB_PIPELINES_ARTIFACTCACHE_H
#define DIECAST_LIB_PIPELINES_ARTIFACTCACHE_H

#include "diecast/Artifact/Artifact.h"
#include "diecast/Pipelines/Pipelines.h"
#include "mlir/IR/BuiltinOps.h"

namespace diecast {

/// One model's place in the cache. Neither call fails: an entry that is damaged
/// is not found, and one that cannot be written is not kept.
class CacheEntry {
public:
  /// `module` has its dtypes decided, so it holds its stage, and all that the
  /// policy's files and the checkpoint contribute.
  CacheEntry(mlir::ModuleOp module, const PipelineOptions &options);

  std::optional<Artifact> find() const;

  /// Also removes the entries that were used longest ago, past a size limit.
  void keep(const Artifact &artifact) const;

private:
  /// Empty if there is no cache.
  std::filesystem::path folder;
};

} // namespace diecast

#endif // DIECAST_LIB_PIPELINES_ARTIFACTCACHE_H
