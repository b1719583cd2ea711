#include "comm/wire/message.h"

#include <cstring>

namespace lockstep::comm {
namespace {

size_t PackedSize(std::span<const std::string> fields) {
  size_t size = 0;
  for (const std::string& field : fields) size += sizeof(uint64_t) + field.size();
  return size;
}

std::string PackAfter(std::string packed, std::span<const std::string> fields) {
  packed.reserve(packed.size() + PackedSize(fields));
  for (const std::string& field : fields) {
    const uint64_t size = field.size();
    packed.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(field);
  }
  return packed;
}

}  // namespace

std::string Pack(std::span<const std::string> fields) { return PackAfter("", fields); }

Fields Unpack(std::string_view packed) {
  Fields fields;
  for (uint64_t size = 0; packed.size() >= sizeof(size); packed.remove_prefix(size)) {
    memcpy(&size, packed.data(), sizeof(size));
    packed.remove_prefix(sizeof(size));
    if (size > packed.size()) break;
    fields.emplace_back(packed.substr(0, size));
  }
  return fields;
}

Frame Encode(Kind kind, std::span<const std::string> fields) {
  const FrameHeader header{.kind = kind, .size = PackedSize(fields)};
  return std::make_shared<std::string>(PackAfter({reinterpret_cast<const char*>(&header), sizeof(header)}, fields));
}

Kind KindOf(const Frame& frame) {
  FrameHeader header;
  memcpy(&header, frame->data(), sizeof(header));
  return header.kind;
}

Message Decode(const Frame& frame) {
  return {KindOf(frame), Unpack(std::string_view(*frame).substr(sizeof(FrameHeader)))};
}

}  // namespace lockstep::comm
