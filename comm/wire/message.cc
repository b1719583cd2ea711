#include "comm/wire/message.h"

#include <cstring>

#include "base/packing.h"

namespace lockstep::comm {
namespace {

size_t PackedSize(std::span<const std::string> fields) {
  size_t size = 0;
  for (const std::string& field : fields) size += sizeof(uint64_t) + field.size();
  return size;
}

std::string PackAfter(std::string packed, std::span<const std::string> fields) {
  packed.reserve(packed.size() + PackedSize(fields));
  Packer packer(std::move(packed));
  for (const std::string& field : fields) packer.AddText(field);
  return std::move(packer).bytes();
}

}  // namespace

std::string Pack(std::span<const std::string> fields) { return PackAfter("", fields); }

Fields Unpack(std::string_view packed) {
  Fields fields;
  for (Unpacker in(packed); !in.empty();) fields.emplace_back(in.TakeText());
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
