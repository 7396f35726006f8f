// FlatBuffers tables by slot number, with no generated code. The reader verifies each thing as it
// reads it, so there is no separate pass that could disagree with it.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/limits.hpp"

namespace hipdnn {

static_assert(FLATBUFFERS_LITTLEENDIAN, "stored numbers are copied as they lie");

using FlatOffset = flatbuffers::Offset<void>;

inline flatbuffers::voffset_t vtable_offset(int slot) {
  return flatbuffers::FieldIndexToOffset(flatbuffers::voffset_t(slot));
}

// Collects a table's fields. Empty strings and vectors are left out, as upstream leaves them.
class TableWriter {
 public:
  explicit TableWriter(flatbuffers::FlatBufferBuilder& builder) : builder_(builder) {}

  template <class T>
  void scalar(int slot, T value) {
    add(slot, sizeof(T), [=, this] { builder_.AddElement(vtable_offset(slot), value); });
  }
  template <class T>
  void scalar_unless(int slot, T value, T default_value) {
    if (value != default_value) scalar(slot, value);
  }
  // A boolean or an enum, whose default is 0.
  void byte(int slot, auto value) { scalar_unless(slot, uint8_t(value), uint8_t{0}); }
  template <class T>
  void inline_struct(int slot, T value) {
    add(slot, kOffsetSize, [=, this] { builder_.AddStruct(vtable_offset(slot), &value); });
  }
  void offset(int slot, FlatOffset target) {
    add(slot, kOffsetSize, [=, this] { builder_.AddOffset(vtable_offset(slot), target); });
  }
  void string(int slot, const std::string& text) {
    if (!text.empty()) offset(slot, builder_.CreateString(text).Union());
  }
  template <class T>
  void vector(int slot, const std::vector<T>& items) {
    if (!items.empty()) offset(slot, builder_.CreateVector(items).Union());
  }

  // Lays the fields out as flatc's code does: the widest first, then from the last slot.
  FlatOffset finish() {
    std::sort(fields_.begin(), fields_.end(), [](const Pending& a, const Pending& b) {
      return std::tie(a.size, a.slot) > std::tie(b.size, b.slot);
    });
    const flatbuffers::uoffset_t start = builder_.StartTable();
    for (const Pending& field : fields_) field.write();
    const FlatOffset table = builder_.EndTable(start);
    check_serialized_size(builder_.GetSize());
    return table;
  }

  // The whole buffer, with this table as its root.
  std::vector<uint8_t> finish_as_root(const char* identifier = nullptr) {
    builder_.Finish(finish(), identifier);
    check_serialized_size(builder_.GetSize());
    return {builder_.GetBufferPointer(), builder_.GetBufferPointer() + builder_.GetSize()};
  }

 private:
  static constexpr size_t kOffsetSize = sizeof(flatbuffers::uoffset_t);

  struct Pending {
    int slot;
    size_t size;
    std::function<void()> write;
  };

  void add(int slot, size_t size, std::function<void()> write) {
    fields_.push_back({slot, size, std::move(write)});
  }

  flatbuffers::FlatBufferBuilder& builder_;
  std::vector<Pending> fields_;
};

// An untrusted buffer.
class FlatBuffer {
 public:
  explicit FlatBuffer(std::span<const uint8_t> bytes)
      : bytes_(limited_copy(bytes)),
        verifier_(bytes_.data(), bytes_.size(), kMaxDepth, kMaxTables) {}

 private:
  friend class TableReader;

  // Each table is opened and closed at once, and takes at least the four bytes of its offset.
  static constexpr flatbuffers::uoffset_t kMaxDepth = 2, kMaxTables = kMaxSerializedBytes / 4;

  static std::vector<uint8_t> limited_copy(std::span<const uint8_t> bytes) {
    check_serialized_size(bytes.size());
    return {bytes.begin(), bytes.end()};
  }

  std::vector<uint8_t> bytes_;  // a copy, since the caller's bytes need not be aligned
  flatbuffers::Verifier verifier_;
  // Many tables may point at one long vector, so the size limit also applies to what is read.
  size_t bytes_read_ = 0;
};

class TableReader {
 public:
  // `name` is the table's, for messages.
  static TableReader root(FlatBuffer& buffer, std::string_view name) {
    const flatbuffers::uoffset_t offset = buffer.verifier_.VerifyOffset(size_t{0});
    if (!offset) corrupt(name);
    return {buffer, buffer.bytes_.data() + offset, name};
  }

  // A scalar or an inline struct.
  template <class T>
  std::optional<T> field(int slot) const {
    verify(table_->VerifyField<T>(buffer_->verifier_, vtable_offset(slot), alignof(T)));
    const uint8_t* address = table_->GetAddressOf(vtable_offset(slot));
    if (!address) return std::nullopt;
    T value;
    std::memcpy(&value, address, sizeof value);
    return value;
  }

  // A scalar whose default is 0.
  template <class T>
  T scalar(int slot) const {
    return field<T>(slot).value_or(0);
  }
  bool flag(int slot) const { return scalar<uint8_t>(slot) != 0; }

  std::string string(int slot) const {
    const uint8_t* text = follow(slot);
    return text ? string_at(text) : std::string();
  }

  std::vector<std::string> strings(int slot) const {
    std::vector<std::string> texts;
    for_each_offset(slot, [&](const uint8_t* text) { texts.push_back(string_at(text)); });
    return texts;
  }

  template <class T>
  std::vector<T> vector(int slot) const {
    const std::span<const uint8_t> bytes = vector_bytes(slot, sizeof(T));
    std::vector<T> items(bytes.size() / sizeof(T));
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<uint8_t*>(items.data()));
    return items;
  }

  // The table or struct of a union whose type is set, which must therefore be there.
  TableReader union_table(int slot, std::string_view name) const {
    const uint8_t* table = follow(slot);
    verify(table);
    return {*buffer_, table, name};
  }
  std::span<const uint8_t> union_struct(int slot, size_t size) const {
    const uint8_t* start = follow(slot);
    verify(start && size <= size_t(buffer_->bytes_.data() + buffer_->bytes_.size() - start));
    return {start, size};
  }

  size_t table_count(int slot) const {
    return vector_bytes(slot, kOffsetSize).size() / kOffsetSize;
  }

  template <class Visit>
  void for_each_table(int slot, std::string_view name, Visit visit) const {
    for_each_offset(slot, [&](const uint8_t* table) { visit(TableReader(*buffer_, table, name)); });
  }

  // Whether a later schema added a field, and this table holds it.
  bool has_slots_from(int slot) const {
    const auto size = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table_->GetVTable());
    return size > vtable_offset(slot);
  }

 private:
  static constexpr size_t kOffsetSize = sizeof(flatbuffers::uoffset_t);

  TableReader(FlatBuffer& buffer, const uint8_t* table, std::string_view name)
      : buffer_(&buffer), table_(reinterpret_cast<const flatbuffers::Table*>(table)), name_(name) {
    verify(table_->VerifyTableStart(buffer.verifier_) && buffer.verifier_.EndTable());
  }

  [[noreturn]] static void corrupt(std::string_view name) {
    invalid("the bytes are truncated, corrupt or of another kind: a ", name,
            " table fails FlatBuffers verification");
  }
  void verify(bool is_sound) const {
    if (!is_sound) corrupt(name_);
  }
  void charge(size_t bytes) const { check_serialized_size(buffer_->bytes_read_ += bytes); }

  const uint8_t* follow(int slot) const {
    verify(table_->VerifyOffset(buffer_->verifier_, vtable_offset(slot)));
    return table_->GetPointer<const uint8_t*>(vtable_offset(slot));
  }

  std::string string_at(const uint8_t* start) const {
    const auto* text = reinterpret_cast<const flatbuffers::String*>(start);
    verify(buffer_->verifier_.VerifyString(text));
    charge(text->size());
    return text->str();
  }

  template <class Visit>
  void for_each_offset(int slot, Visit visit) const {
    const std::span<const uint8_t> offsets = vector_bytes(slot, kOffsetSize);
    for (size_t at = 0; at < offsets.size(); at += kOffsetSize) {
      const flatbuffers::uoffset_t offset = buffer_->verifier_.VerifyOffset(&offsets[at], 0);
      verify(offset);
      visit(&offsets[at] + offset);
    }
  }

  std::span<const uint8_t> vector_bytes(int slot, size_t item_size) const {
    const uint8_t* start = follow(slot);
    if (!start) return {};
    verify(buffer_->verifier_.VerifyVectorOrString(start, item_size));
    const size_t size = flatbuffers::ReadScalar<flatbuffers::uoffset_t>(start) * item_size;
    charge(size);
    return {start + kOffsetSize, size};
  }

  FlatBuffer* buffer_;
  const flatbuffers::Table* table_;
  std::string_view name_;
};

}  // namespace hipdnn
