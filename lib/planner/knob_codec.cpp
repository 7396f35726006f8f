#include "planner/knob_codec.hpp"

#include "graph/flat_table.hpp"

namespace hipdnn {
namespace {

using flatbuffers::FlatBufferBuilder;

// A union takes two slots: its type, then its value.
namespace knob_slot {
enum { name, description, value_type, value, constraint_type, constraint, is_deprecated };
}
namespace setting_slot {
enum { name, value_type, value };
}
namespace range_slot {  // IntConstraint, and the first two are FloatConstraint
enum { minimum, maximum, step, valid_values };
}
namespace text_slot {  // StringConstraint
enum { max_length, valid_values };
}
namespace engine_slot {  // EngineDetails, and the first two are EngineConfig
enum { id, knobs, behavior_notes };
}

// The members of the unions of values and of constraints, in the order of a KnobValue's.
enum Kind : uint8_t { kUnset, kInteger, kReal, kString };

uint8_t wire_kind_of(const KnobValue& value) { return uint8_t(value.index() + kInteger); }

void write_member(TableWriter& table, int slot, const KnobValue& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) table.scalar(slot, *number);
  if (const auto* real = std::get_if<double>(&value)) table.scalar(slot, *real);
}

FlatOffset write_value(FlatBufferBuilder& builder, const KnobValue& value) {
  TableWriter table(builder);
  write_member(table, 0, value);
  // Even an empty string is written, since plugins take it to be there.
  if (const auto* text = std::get_if<std::string>(&value))
    table.offset(0, builder.CreateString(*text).Union());
  return table.finish();
}

FlatOffset write_constraint(FlatBufferBuilder& builder, const KnobInfo& knob) {
  TableWriter table(builder);
  if (knob.minimum) {
    write_member(table, range_slot::minimum, *knob.minimum);
    write_member(table, range_slot::maximum, *knob.maximum);
  }
  if (knob.step) table.scalar(range_slot::step, *knob.step);
  table.vector(range_slot::valid_values, knob.valid_numbers);
  if (knob.max_length) table.scalar(text_slot::max_length, *knob.max_length);
  if (!knob.valid_strings.empty())
    table.offset(text_slot::valid_values,
                 builder.CreateVectorOfStrings(knob.valid_strings).Union());
  return table.finish();
}

// `slot` is that of the union's type.
KnobValue read_value(const TableReader& table, int slot, const std::string& name) {
  switch (table.scalar<uint8_t>(slot)) {
    case kInteger:
      return table.union_table(slot + 1, "IntValue").scalar<int64_t>(0);
    case kReal:
      return table.union_table(slot + 1, "FloatValue").scalar<double>(0);
    case kString:
      return table.union_table(slot + 1, "StringValue").string(0);
    default:
      invalid("the serialized knob \"", name.c_str(), "\" has no value of a known kind");
  }
}

// From 0 to 0 stands for no range.
template <class Number>
void read_range(const TableReader& table, KnobInfo& knob) {
  const Number least = table.scalar<Number>(range_slot::minimum);
  const Number most = table.scalar<Number>(range_slot::maximum);
  if (least == 0 && most == 0) return;
  knob.minimum = least;
  knob.maximum = most;
}

void read_constraint(const TableReader& table, KnobInfo& knob) {
  const uint8_t kind = table.scalar<uint8_t>(knob_slot::constraint_type);
  if (kind == kUnset) return;
  if (kind != wire_kind_of(knob.default_value))
    invalid("the knob \"", knob.name.c_str(), "\" has a constraint of another kind than its value");
  const TableReader constraint = table.union_table(knob_slot::constraint, "KnobConstraint");
  if (kind == kInteger) {
    read_range<int64_t>(constraint, knob);
    if (const int64_t step = constraint.field<int64_t>(range_slot::step).value_or(1))
      knob.step = step;
    knob.valid_numbers = constraint.vector<int64_t>(range_slot::valid_values);
  } else if (kind == kReal) {
    read_range<double>(constraint, knob);
  } else {
    if (const int32_t length = constraint.scalar<int32_t>(text_slot::max_length))
      knob.max_length = length;
    knob.valid_strings = constraint.strings(text_slot::valid_values);
  }
}

KnobInfo read_knob(const TableReader& table) {
  KnobInfo knob{table.string(knob_slot::name), table.string(knob_slot::description)};
  knob.default_value = read_value(table, knob_slot::value_type, knob.name);
  knob.is_deprecated = table.flag(knob_slot::is_deprecated);
  read_constraint(table, knob);
  check_complete(knob);
  return knob;
}

KnobSetting read_setting(const TableReader& table) {
  KnobSetting setting{table.string(setting_slot::name)};
  if (setting.name.empty() || setting.name.size() > kMaxKnobName)
    invalid("a serialized knob's name must have from 1 to ", kMaxKnobName, " characters");
  setting.value = read_value(table, setting_slot::value_type, setting.name);
  if (const auto* text = std::get_if<std::string>(&setting.value);
      text && text->size() > kMaxKnobText)
    invalid("a serialized knob's value is over the limit of ", kMaxKnobText, " characters");
  return setting;
}

template <class Item>
std::vector<Item> read_knobs(const TableReader& engine, Item (*read)(const TableReader&)) {
  if (const size_t count = engine.table_count(engine_slot::knobs); count > kMaxKnobs)
    invalid("there are ", count, " knobs, over the limit of ", kMaxKnobs);
  std::vector<Item> items;
  engine.for_each_table(engine_slot::knobs, "Knob",
                        [&](const TableReader& table) { items.push_back(read(table)); });
  return items;
}

}  // namespace

std::vector<uint8_t> knob_to_binary(const KnobInfo& knob) {
  FlatBufferBuilder builder;
  TableWriter table(builder);
  table.string(knob_slot::name, knob.name);
  table.string(knob_slot::description, knob.description);
  table.scalar(knob_slot::value_type, wire_kind_of(knob.default_value));
  table.offset(knob_slot::value, write_value(builder, knob.default_value));
  table.scalar(knob_slot::constraint_type, wire_kind_of(knob.default_value));
  table.offset(knob_slot::constraint, write_constraint(builder, knob));
  table.byte(knob_slot::is_deprecated, knob.is_deprecated);
  return table.finish_as_root();
}

KnobSetting setting_from_binary(std::span<const uint8_t> bytes) {
  FlatBuffer buffer(bytes);
  return read_setting(TableReader::root(buffer, "KnobSetting"));
}

std::vector<uint8_t> engine_config_to_binary(int64_t engine_id, const KnobSettings& settings) {
  FlatBufferBuilder builder;
  std::vector<FlatOffset> knobs;
  for (const KnobSetting& setting : settings) {
    TableWriter table(builder);
    table.string(setting_slot::name, setting.name);
    table.scalar(setting_slot::value_type, wire_kind_of(setting.value));
    table.offset(setting_slot::value, write_value(builder, setting.value));
    knobs.push_back(table.finish());
  }
  TableWriter table(builder);
  table.scalar(engine_slot::id, engine_id);
  table.vector(engine_slot::knobs, knobs);
  return table.finish_as_root();
}

EngineChoice engine_config_from_binary(std::span<const uint8_t> bytes) {
  FlatBuffer buffer(bytes);
  const TableReader table = TableReader::root(buffer, "EngineConfig");
  return {table.scalar<int64_t>(engine_slot::id), read_knobs(table, read_setting)};
}

EngineDetails engine_details_from_binary(std::span<const uint8_t> bytes) {
  FlatBuffer buffer(bytes);
  const TableReader table = TableReader::root(buffer, "EngineDetails");
  EngineDetails details{table.scalar<int64_t>(engine_slot::id), read_knobs(table, read_knob),
                        table.vector<int32_t>(engine_slot::behavior_notes)};
  for (const int32_t note : details.behavior_notes) {
    if (note < 0) invalid("the behaviour note ", note, " is negative");
  }
  return details;
}

}  // namespace hipdnn
