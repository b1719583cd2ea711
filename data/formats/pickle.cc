#include "data/formats/pickle.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace lockstep::data {
namespace {

using Kind = PickleValue::Kind;

const PickleValue kNothing;
// A batch of CIFAR-10 has about 20,000. One byte of a file can ask for a value of 56.
constexpr size_t kMaxValues = 4'000'000;

// The names are those of Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kBinBytes8 = 0x8e,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

// After the first fault the helpers return harmless values, and the loop in Run ends.
class Parser {
 public:
  Parser(std::string_view bytes, std::deque<PickleValue>& values) : rest_(bytes), values_(values) {}

  absl::StatusOr<const PickleValue*> Run() {
    while (fault_.ok()) {
      const auto opcode = static_cast<Opcode>(Number(1));
      if (opcode == kStop && !stack_.empty()) return stack_.back();
      Step(opcode);
      if (values_.size() > kMaxValues) Fail("holds too many values");
    }
    return fault_;
  }

 private:
  void Step(Opcode opcode) {
    switch (opcode) {
      case kProto:
        Take(1);
        break;
      case kFrame:
        Take(8);
        break;
      case kMark:
        marks_.push_back(stack_.size());
        break;
      case kNone:
        Push({});
        break;
      case kNewTrue:
      case kNewFalse:
        PushInteger(opcode == kNewTrue);
        break;
      case kBinInt1:
        PushInteger(Number(1));
        break;
      case kBinInt2:
        PushInteger(Number(2));
        break;
      case kBinInt:
        PushInteger(SignedNumber(4));
        break;
      case kLong1:
        PushInteger(SignedNumber(Number(1)));
        break;
      case kShortBinString:
      case kShortBinBytes:
      case kShortBinUnicode:
        PushText(1);
        break;
      case kBinString:
      case kBinBytes:
      case kBinUnicode:
        PushText(4);
        break;
      case kBinBytes8:
      case kByteArray8:
        PushText(8);
        break;
      case kEmptyDict:
        Push({.kind = Kind::kDictionary});
        break;
      case kEmptyList:
      case kEmptyTuple:
        Collect(Kind::kSequence, 0);
        break;
      case kTuple1:
      case kTuple2:
      case kTuple3:
        Collect(Kind::kSequence, opcode - kTuple1 + 1);
        break;
      case kTuple:
        Collect(Kind::kSequence, CountSinceMark());
        break;
      case kReduce:
        Collect(Kind::kCall, 2);
        break;
      case kBuild:
        Extend(Kind::kCall, 1);
        break;
      case kAppend:
        Extend(Kind::kSequence, 1);
        break;
      case kAppends:
        Extend(Kind::kSequence, CountSinceMark());
        break;
      case kSetItem:
        Extend(Kind::kDictionary, 2);
        break;
      case kSetItems:
        Extend(Kind::kDictionary, CountSinceMark());
        break;
      case kBinPut:
        Remember(Number(1));
        break;
      case kLongBinPut:
        Remember(Number(4));
        break;
      case kMemoize:
        Remember(memo_.size());
        break;
      case kBinGet:
        Recall(Number(1));
        break;
      case kLongBinGet:
        Recall(Number(4));
        break;
      case kGlobal: {
        const std::string_view module = Line();
        PushGlobal(module, Line());
        break;
      }
      case kStackGlobal: {
        const PickleValue names = {.items = Pop(2)};
        PushGlobal(names[0].text, names[1].text);
        break;
      }
      default:
        Fail(absl::StrCat("has the pickle instruction 0x", absl::Hex(static_cast<int>(opcode)),
                          ", which plain data doesn't need"));
    }
  }

  void Fail(std::string_view cause = "is a damaged pickle") { fault_.Update(Invalid(cause)); }

  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) Fail("is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  uint64_t Number(size_t size) {
    uint64_t number = 0;
    if (size > sizeof(number)) Fail("holds too large a number");
    const std::string_view bytes = Take(std::min(size, sizeof(number)));
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  int64_t SignedNumber(size_t size) {
    const uint64_t number = Number(size);
    const int spare = size == 0 || size >= 8 ? 0 : 64 - 8 * size;
    return static_cast<int64_t>(number << spare) >> spare;
  }

  void Push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void PushInteger(int64_t integer) { Push({.kind = Kind::kInteger, .integer = integer}); }
  void PushText(size_t length_bytes) { Push({.kind = Kind::kText, .text = Take(Number(length_bytes))}); }

  void PushGlobal(std::string_view module, std::string_view name) {
    if (module != "numpy" && !module.starts_with("numpy.")) {
      Fail(absl::StrCat("asks to call ", absl::CHexEscape(module.substr(0, 40)), ".",
                        absl::CHexEscape(name.substr(0, 40)), ", and Lockstep runs nothing from a pickle"));
    }
    Push({.kind = Kind::kGlobal, .text = name});
  }

  std::vector<const PickleValue*> Pop(size_t count) {
    if (count > stack_.size()) {
      Fail();
      return {};
    }
    std::vector<const PickleValue*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  size_t CountSinceMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) {
      Fail();
      return 0;
    }
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void Collect(Kind kind, size_t count) { Push({.kind = kind, .items = Pop(count)}); }

  void Extend(Kind kind, size_t count) {
    const std::vector<const PickleValue*> items = Pop(count);
    if (stack_.empty() || stack_.back()->kind != kind) return Fail();
    stack_.back()->items.insert(stack_.back()->items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) {
    if (stack_.empty() || memo_.size() > kMaxValues) return Fail();
    memo_[key] = stack_.back();
  }

  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) return Fail();
    stack_.push_back(found->second);
  }

  std::string_view rest_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
  absl::Status fault_;
};

}  // namespace

const PickleValue& PickleValue::operator[](size_t index) const {
  return index < items.size() ? *items[index] : kNothing;
}

const PickleValue& PickleValue::Find(std::string_view key) const {
  for (size_t i = 0; kind == Kind::kDictionary && i < items.size(); i += 2) {
    if (items[i]->kind == Kind::kText && items[i]->text == key) return (*this)[i + 1];
  }
  return kNothing;
}

absl::StatusOr<const PickleValue*> ParsePickle(const Blob& blob, std::deque<PickleValue>& values) {
  if (!blob.bytes.starts_with(static_cast<char>(kProto))) return WrongFormat(blob, "a pickle of protocol 2 or later");
  absl::StatusOr<const PickleValue*> root = Parser(blob.bytes, values).Run();
  if (!root.ok()) return Invalid(blob.name, " ", root.status().message(), ".");
  return root;
}

}  // namespace lockstep::data
