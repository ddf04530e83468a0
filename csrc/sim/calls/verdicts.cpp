#include "sim/calls/verdicts.h"

#include <ATen/native/TypeProperties.h>
#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "sim/core/fork_safe.h"

namespace devcheck::sim {
namespace {

struct VerdictTable {
  std::string text;
  std::deque<Verdict> rows;
  std::unordered_map<std::string_view, std::vector<const Verdict*>> by_op;
};

// Takes the text up to the next separator off the front.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

// NumOptions for a dtype that this torch lacks, which no call then matches.
c10::ScalarType parse_dtype(std::string_view name) {
  static const auto& by_name = *[] {
    auto* names =
        new std::unordered_map<std::string_view, c10::ScalarType>{{"T", Verdict::kVaried}};
    for (int i = 0; i < static_cast<int>(c10::ScalarType::Undefined); ++i) {
      names->emplace(c10::toString(static_cast<c10::ScalarType>(i)), c10::ScalarType(i));
    }
    return names;
  }();
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : c10::ScalarType::NumOptions;
}

std::vector<c10::ScalarType> parse_dtypes(std::string_view names) {
  std::vector<c10::ScalarType> dtypes;
  while (!names.empty()) {
    dtypes.push_back(parse_dtype(take(names, ' ')));
  }
  return dtypes;
}

uint64_t bit_of(c10::ScalarType dtype) {
  return uint64_t{1} << static_cast<int>(dtype);
}

Verdict parse_row(std::string_view fields) {
  Verdict row;
  row.key = take(fields, '\t');
  row.pattern = parse_dtypes(take(fields, '\t'));
  for (const c10::ScalarType dtype : parse_dtypes(take(fields, '\t'))) {
    row.varied |= bit_of(dtype);
  }
  for (std::string_view conditions = take(fields, '\t'); !conditions.empty();) {
    std::string_view word = take(conditions, ' ');
    if (word.find('=') != std::string_view::npos) {
      row.option = take(word, '=');
      row.option_value = word;
      row.condition = find_condition(word);
    } else {
      row.sizes |= word == "many"  ? Verdict::kMany
                   : word == "one" ? Verdict::kOne
                                   : Verdict::kEmpty;
    }
  }
  row.exception = take(fields, '\t');
  row.kind = row.exception == "accept"             ? Verdict::Kind::kAccept
             : row.exception == "nondeterministic" ? Verdict::Kind::kNondeterministic
                                                   : Verdict::Kind::kRefuse;
  row.detail = fields;
  return row;
}

bool has_dtype(const c10::Argument& argument) {
  const c10::Type& type = unwrapped(argument.real_type());
  const auto* list = type.castRaw<c10::ListType>();
  return type.kind() == c10::TypeKind::ScalarTypeType ||
         (list != nullptr ? *list->getElementType() : type).kind() == c10::TypeKind::TensorType;
}

bool is_absent(const c10::IValue& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

// kVaried for an absent argument, and NumOptions for a list of several dtypes.
c10::ScalarType dtype_of(const c10::IValue& value) {
  if (is_absent(value)) {
    return Verdict::kVaried;
  }
  if (!value.isList()) {
    return value.isTensor() ? value.toTensor().scalar_type() : value.toScalarType();
  }
  c10::ScalarType common = Verdict::kVaried;
  for (const c10::IValue& member : value.toListRef()) {
    const c10::ScalarType dtype = dtype_of(member);
    common = common == Verdict::kVaried || common == dtype ? dtype : c10::ScalarType::NumOptions;
  }
  return common;
}

std::string describe_option(const c10::Argument& parameter, const c10::IValue& value) {
  if (is_absent(value)) {
    return "None";
  }
  if (unwrapped(parameter.type()).kind() == c10::TypeKind::NumberType) {
    return value.isBool() ? "bool" : value.isInt() ? "int" : value.isDouble() ? "float" : "complex";
  }
  if (value.isBool() || value.isString()) {
    return value.isString() ? value.toStringRef() : value.toBool() ? "True" : "False";
  }
  const bool is_numbered = parameter.name().ends_with("mode") || parameter.name() == "reduction";
  return value.isInt() && is_numbered ? std::to_string(value.toInt()) : "given";
}

}  // namespace

void load_verdicts(std::string text, const std::string& release) {
  VerdictTable& table = immortal<VerdictTable>();
  table.text = std::move(text);
  for (std::string_view lines = table.text; !lines.empty();) {
    std::string_view fields = take(lines, '\n'), ops = take(fields, '\t');
    if (!ops.starts_with('#') && take(fields, '\t').find(release) != std::string_view::npos) {
      const Verdict& row = table.rows.emplace_back(parse_row(fields));
      while (!ops.empty()) {
        table.by_op[take(ops, ' ')].push_back(&row);
      }
    }
  }
}

std::string Match::words() const {
  std::string text(row->detail);
  for (size_t at; (at = text.find("{T}")) != std::string::npos;) {
    text.replace(at, 3, c10::toString(varied));
  }
  return text;
}

std::vector<c10::ScalarType> Match::result_dtypes() const {
  std::vector<c10::ScalarType> dtypes = parse_dtypes(row->detail);
  std::ranges::replace(dtypes, Verdict::kVaried, varied);
  return dtypes;
}

Verdicts::Verdicts(const c10::FunctionSchema& schema, c10::DispatchKey key, bool promotes)
    : promotes_(promotes) {
  const auto& by_op = immortal<VerdictTable>().by_op;
  const std::string name = c10::toString(schema.operator_name());
  const auto found = by_op.find(std::string_view(name).substr(name.rfind(':') + 1));
  if (found == by_op.end()) {
    return;
  }
  std::ranges::copy_if(found->second, std::back_inserter(rows_), [key](const Verdict* row) {
    return row->key == c10::toString(key);
  });
  parameters_ = schema.arguments();
  for (const bool is_out : {false, true}) {
    const bool is_needed = typed_.empty();  // an `out` counts only for a factory
    for (size_t i = 0; is_needed && i < parameters_.size(); ++i) {
      if (parameters_[i].is_out() == is_out && has_dtype(parameters_[i])) {
        typed_.push_back(i);
      }
    }
  }
}

bool Verdicts::describe(c10::ArrayRef<c10::IValue> arguments, Dtypes& dtypes) const {
  c10::ScalarType first = Verdict::kVaried;
  bool is_uniform = true;
  for (const size_t position : typed_) {
    const c10::ScalarType dtype = dtypes.emplace_back(dtype_of(arguments[position]));
    first = first == Verdict::kVaried ? dtype : first;
    is_uniform &= dtype == first || dtype == Verdict::kVaried;
  }
  std::ranges::replace(
      dtypes, Verdict::kVaried,
      first == Verdict::kVaried ? c10::get_default_dtype_as_scalartype() : first);
  if (promotes_ && !is_uniform) {
    try {
      at::native::ResultTypeState state;
      for (const size_t position : typed_) {
        if (arguments[position].isTensor()) {
          state = at::native::update_result_type_state(arguments[position].toTensor(), state);
        }
      }
      dtypes[0] = at::native::result_type(state);
    } catch (const c10::Error&) {
      return false;  // the kernel says the same, wherever it runs
    }
  }
  if (promotes_ && !dtypes.empty()) {
    dtypes.resize(1);
  }
  return !dtypes.empty();
}

Verdict::Size Verdicts::size_of(c10::ArrayRef<c10::IValue> arguments) const {
  const at::Tensor* lead = nullptr;
  std::optional<int64_t> dim;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (arguments[i].isTensor() && !is_absent(arguments[i]) && !parameters_[i].is_out()) {
      if (arguments[i].toTensor().numel() == 0) {
        return Verdict::kEmpty;
      }
      lead = i == 0 ? &arguments[i].toTensor() : lead;
    } else if (parameters_[i].name() == "dim" && arguments[i].isInt()) {
      dim = arguments[i].toInt();
    }
  }
  if (lead == nullptr || lead->is_nested()) {
    return Verdict::kMany;
  }
  const bool has_dim = dim && -lead->dim() <= *dim && *dim < lead->dim();
  return (has_dim ? lead->size(*dim) : lead->numel()) == 1 ? Verdict::kOne : Verdict::kMany;
}

bool Verdicts::has_option(
    c10::ArrayRef<c10::IValue> arguments, const Verdict& row, c10::ScalarType varied) const {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].name() == row.option) {
      return row.condition != nullptr
                 ? row.condition(arguments, i, varied)
                 : describe_option(parameters_[i], arguments[i]) == row.option_value;
    }
    if (row.option == "*" && row.condition(arguments, i, varied)) {
      return true;
    }
  }
  return row.option.empty();
}

uint64_t Verdicts::uniform_dtypes() const {
  uint64_t all = 0;
  for (const Verdict* row : rows_) {
    uint64_t dtypes = row->kind == Verdict::Kind::kNondeterministic ? 0 : row->varied;
    for (const c10::ScalarType wanted : row->pattern) {
      dtypes &= wanted == Verdict::kVaried ? dtypes : bit_of(wanted);
    }
    all |= dtypes;
  }
  return all;
}

Match Verdicts::find(c10::ArrayRef<c10::IValue> arguments, bool for_determinism) const {
  Dtypes dtypes;
  if (rows_.empty() || !describe(arguments, dtypes)) {
    return {};
  }
  const c10::ScalarType varied = dtypes[0];
  const auto fits = [varied](c10::ScalarType wanted, c10::ScalarType given) {
    return given == (wanted == Verdict::kVaried ? varied : wanted);
  };
  for (const Verdict* row : rows_) {
    if ((row->varied & bit_of(varied)) != 0 &&
        (row->kind == Verdict::Kind::kNondeterministic) == for_determinism &&
        std::ranges::equal(row->pattern, dtypes, fits) && (row->sizes & size_of(arguments)) != 0 &&
        has_option(arguments, *row, varied)) {
      return {row, varied};
    }
  }
  return {};
}

}  // namespace devcheck::sim
