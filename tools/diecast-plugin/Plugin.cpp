// Makes Diecast's dialect and passes loadable by stock mlir-opt.

#include "diecast/Conversion/ExternalModels.h"
#include "diecast/Dialect/IR/Dialect.h"
#include "diecast/Pipelines/Pipelines.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

/// Either entry point brings the passes, and both may be called.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, diecast::registerPasses);
}

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Diecast", DIECAST_VERSION,
          [](mlir::DialectRegistry *registry) {
            registry->insert<diecast::DiecastDialect>();
            diecast::registerExternalModels(*registry);
            registerPassesOnce();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Diecast", DIECAST_VERSION,
          registerPassesOnce};
}
