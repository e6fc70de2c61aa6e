// Lists the rules that need to know a model's source functions.

#include "diecast/Policy/FunctionRules.h"

#include "Faults.h"
#include "Rule.h"

std::string diecast::policy::listFunctionRules(const Policy &policy) {
  std::string lines;
  for (const auto &rule : policy.rules)
    if (rule->has(ByFunction))
      lines += (rule->setsEveryKind() || rule->output ? "uses " : "math ") +
               print(rule->place) + '\n';
  return lines;
}
