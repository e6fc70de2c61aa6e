// Turns a schedule into JSON and back.

#include "ScheduleJson.h"

#include "ScheduleFields.h"
#include "diecast/Artifact/GpuABI.h"
#include "diecast/Support/Error.h"
#include "diecast/Support/Text.h"

#include <utility>

namespace diecast::schedule {
namespace {

/// Visits an optional field only if `isPresent` says so of its key and value.
template <typename Record, typename IsPresent, typename Function>
void forEachField(Record &record, const Schedule &schedule, IsPresent isPresent,
                  Function function) {
  auto visit = [&](auto... field) {
    (function(field.first, record.*field.second), ...);
  };
  std::apply(visit, fields<std::remove_const_t<Record>>);
  if (gpuabi::findTarget(schedule.target))
    std::apply(visit, gpuFields<std::remove_const_t<Record>>);
  std::apply(
      [&](auto... field) {
        ((isPresent(field.first, record.*field.second) ? visit(field) : void()),
         ...);
      },
      optionalFields<std::remove_const_t<Record>>);
}

// The overloads are members so that they can call each other in any order.
struct Writer {
  const Schedule &schedule;

  static Json write(bool value) { return value; }
  static Json write(int64_t value) { return value; }
  static Json write(uint32_t value) { return value; }
  static Json write(const std::string &value) { return value; }
  static Json write(DType type) { return getName(type); }
  static Json write(Format format) { return format.getName(); }
  static Json write(Size::Op op) { return opNames[size_t(op)]; }

  template <typename Value>
  Json write(const std::optional<Value> &value) const {
    return value ? write(*value) : Json();
  }

  Json write(const Step &step) const {
    Json json = std::visit([&](const auto &item) { return write(item); }, step);
    json["step"] = stepNames[step.index()];
    return json;
  }

  template <typename Item> Json write(const std::vector<Item> &items) const {
    Json json = Json::array();
    for (const Item &item : items)
      json.push_back(write(item));
    return json;
  }

  template <typename Record> Json write(const Record &record) const {
    Json json = Json::object();
    auto isSet = [](const char *, const auto &value) {
      if constexpr (requires { value.empty(); })
        return !value.empty();
      else
        return value.has_value();
    };
    forEachField(
        record, schedule, isSet,
        [&](const char *key, const auto &value) { json[key] = write(value); });
    return json;
  }
};

struct Reader {
  /// Its target is read first.
  const Schedule &schedule;

  static void require(bool holds, const char *expected, const Json &json) {
    if (!holds)
      throw Error(concat("expected ", expected, ", found ",
                         printJson(json).substr(0, 40)));
  }

  template <typename Value>
  static Value require(std::optional<Value> value, const char *expected,
                       const Json &json) {
    require(value.has_value(), expected, json);
    return *value;
  }

  static const std::string &getString(const Json &json) {
    require(json.is_string(), "a string", json);
    return json.get_ref<const std::string &>();
  }

  static size_t findName(const Json &json,
                         std::span<const std::string_view> names) {
    auto name = std::ranges::find(names, getString(json));
    require(name != names.end(), "the name of an operation", json);
    return name - names.begin();
  }

  static const Json &getField(const Json &json, const char *key) {
    auto field = json.find(key);
    if (field == json.end())
      throw Error(concat("expected an object with the key '", key, "'"));
    return *field;
  }

  static void read(const Json &json, bool &value) {
    require(json.is_boolean(), "true or false", json);
    value = json.get<bool>();
  }

  static void read(const Json &json, int64_t &value) {
    value = require(getInteger(json), "a whole number", json);
  }

  static void read(const Json &json, uint32_t &value) {
    int64_t wide = getInteger(json).value_or(-1);
    require(std::in_range<uint32_t>(wide), "a position in a list", json);
    value = wide;
  }

  static void read(const Json &json, std::string &value) {
    value = getString(json);
  }

  static void read(const Json &json, DType &type) {
    type = require(parseDType(getString(json)), "a dtype", json);
  }

  static void read(const Json &json, Format &format) {
    format = require(Format::parse(getString(json)), "a format", json);
  }

  static void read(const Json &json, Size::Op &op) {
    op = Size::Op(findName(json, opNames));
  }

  template <typename Value>
  void read(const Json &json, std::optional<Value> &value) const {
    if (!json.is_null())
      read(json, value.emplace());
  }

  void read(const Json &json, Step &step) const {
    size_t kind = findName(getField(json, "step"), stepNames);
    [&]<size_t... Kinds>(std::index_sequence<Kinds...>) {
      ((Kinds == kind ? read(json, step.emplace<Kinds>()) : void()), ...);
    }(std::make_index_sequence<std::variant_size_v<Step>>());
  }

  template <typename Item>
  void read(const Json &json, std::vector<Item> &items) const {
    require(json.is_array(), "a list", json);
    for (const Json &item : json)
      read(item, items.emplace_back());
  }

  template <typename Record> void read(const Json &json, Record &record) const {
    auto isGiven = [&](const char *key, auto &) { return json.contains(key); };
    forEachField(record, schedule, isGiven, [&](const char *key, auto &value) {
      read(getField(json, key), value);
    });
  }
};

} // namespace

Json toJson(const Schedule &schedule) {
  return Writer{schedule}.write(schedule);
}

Schedule fromJson(const Json &json) {
  Schedule schedule;
  Reader{schedule}.read(json, schedule);
  return schedule;
}

} // namespace diecast::schedule
