// A schedule as JSON.

#ifndef DIECAST_LIB_ARTIFACT_SCHEDULEJSON_H
#define DIECAST_LIB_ARTIFACT_SCHEDULEJSON_H

#include "diecast/Artifact/Schedule.h"
#include "diecast/Support/Json.h"

namespace diecast::schedule {

Json toJson(const Schedule &schedule);

/// Checks the form of each value, but not what it refers to. Throws Error.
Schedule fromJson(const Json &json);

} // namespace diecast::schedule

#endif // DIECAST_LIB_ARTIFACT_SCHEDULEJSON_H
