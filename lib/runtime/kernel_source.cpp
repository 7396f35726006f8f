#include "runtime/kernel_source.hpp"

#include <algorithm>
#include <cctype>
#include <vector>

#include "runtime/embedded_files.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

std::string_view without_indent(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// What follows the # of a preprocessor line, and nothing for any other line.
std::string_view directive_of(std::string_view line) {
  line = without_indent(line);
  return line.starts_with('#') ? without_indent(line.substr(1)) : std::string_view{};
}

const EmbeddedFile& included_by(std::string_view directive) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (directive.find('"' + std::string(file.path) + '"') != directive.npos) return file;
  }
  fail(HIPDNN_STATUS_INTERNAL_ERROR, "a kernel has #", directive,
       ", which is not the path of a file under kernels/");
}

std::string guard_of(const EmbeddedFile& file) {
  std::string guard = "HIPDNN_FILE_";
  for (unsigned char c : file.path) guard += std::isalnum(c) ? char(std::toupper(c)) : '_';
  return guard;
}

// A file first included inside an #if may have been skipped, so it is forgotten when that branch
// ends. Its guard makes a second copy harmless.
class Expansion {
 public:
  void append(std::string_view text) {
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      append_line(line);
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
  }

  std::string take() { return std::move(output_); }

 private:
  void append_line(std::string_view line) {
    const std::string_view directive = directive_of(line);
    if (directive.starts_with("include")) return append_file(included_by(directive));
    if (directive.starts_with("pragma once")) return;
    if (directive.starts_with("if")) branch_starts_.push_back(included_.size());
    const bool closes = directive.starts_with("endif");
    if ((closes || directive.starts_with("el")) && !branch_starts_.empty()) {
      included_.resize(branch_starts_.back());
      if (closes) branch_starts_.pop_back();
    }
    output_.append(line).push_back('\n');
  }

  void append_file(const EmbeddedFile& file) {
    if (std::find(included_.begin(), included_.end(), &file) != included_.end()) return;
    included_.push_back(&file);
    const std::string guard = guard_of(file);
    output_ += "#ifndef " + guard + "\n#define " + guard + "\n";
    append(file.text);
    output_ += "#endif  // " + guard + "\n";
  }

  std::string output_;
  std::vector<const EmbeddedFile*> included_;
  std::vector<size_t> branch_starts_;  // the size of included_ at each open #if
};

}  // namespace

std::string self_contained(const KernelSource& source) {
  Expansion expansion;
  expansion.append(source.text);
  return expansion.take();
}

}  // namespace hipdnn
