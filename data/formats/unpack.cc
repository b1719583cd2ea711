#include "data/formats/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "base/status.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr size_t kChunk = 1 << 16;
constexpr int64_t kMostInflation = 200;
constexpr int64_t kAlwaysUnpackedBytes = int64_t{256} << 20;

using Reader = std::unique_ptr<archive, decltype(&archive_read_free)>;

absl::Status Damaged(std::string_view name, const char* cause) {
  return Invalid(name, " is damaged or cut short: ",
                 absl::StripAsciiWhitespace(cause != nullptr ? cause : "it can't be unpacked"), ".");
}

// Images don't pack this well. A file that does would fill the memory before anything in it is checked.
absl::Status CheckUnpackedSize(const Blob& packed, double bytes, const SizeLimit& limit) {
  RETURN_IF_ERROR(limit.Check(packed.name, bytes));
  if (bytes <= kAlwaysUnpackedBytes || bytes <= 1.0 * kMostInflation * packed.bytes.size()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      packed.name, " unpacks to more than ", kMostInflation, " times its size and more than ",
      kAlwaysUnpackedBytes >> 20, " MiB, which is the limit.\nIf it is what you meant, unpack it yourself."));
}

// With zlib, as libarchive doesn't check gzip's CRC.
absl::StatusOr<Blob> Gunzip(const Blob& blob, const SizeLimit& limit) {
  z_stream stream = {};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK) return absl::ResourceExhaustedError("zlib has no memory.");
  const absl::Cleanup ender = [&stream] { inflateEnd(&stream); };
  std::string out;
  for (std::string_view rest = blob.bytes;;) {
    const size_t filled = out.size();
    RETURN_IF_ERROR(CheckUnpackedSize(blob, filled, limit));
    out.resize(filled + kChunk);
    stream.next_in = reinterpret_cast<const Bytef*>(rest.data());
    stream.avail_in = std::min<size_t>(rest.size(), 1 << 30);
    stream.next_out = reinterpret_cast<Bytef*>(out.data() + filled);
    stream.avail_out = kChunk;
    const int result = inflate(&stream, Z_NO_FLUSH);
    rest.remove_prefix(reinterpret_cast<const char*>(stream.next_in) - rest.data());
    out.resize(out.size() - stream.avail_out);
    if (result == Z_STREAM_END) {
      if (!rest.starts_with(kGzipMagic)) return OwnedBlob(blob.name, std::move(out));
      inflateReset(&stream);  // bgzip and `cat` put several streams in a row.
    } else if (result != Z_OK) {
      return Damaged(blob.name, result == Z_BUF_ERROR ? "its gzip data stops early" : stream.msg);
    }
  }
}

// Reads the entry at which `reader` stands. `held` bytes of the same archive are in memory already.
absl::StatusOr<Blob> ReadEntry(archive* reader, const Blob& packed, std::string name, size_t expected, double held,
                               const SizeLimit& limit) {
  std::string out;
  out.reserve(expected + 2 * kChunk);
  while (true) {
    const size_t filled = out.size();
    RETURN_IF_ERROR(CheckUnpackedSize(packed, held + filled, limit));
    out.resize(filled + kChunk);
    const la_ssize_t count = archive_read_data(reader, out.data() + filled, kChunk);
    if (count < 0) return Damaged(name, archive_error_string(reader));
    out.resize(filled + count);
    if (count == 0) return OwnedBlob(std::move(name), std::move(out));
  }
}

// The same for an entry that is not compressed. libarchive checks its CRC, and hands out the archive's own bytes.
absl::StatusOr<Blob> BorrowEntry(archive* reader, const Blob& packed, std::string name) {
  Blob entry = {.name = std::move(name), .owner = packed.owner, .mapped = true};
  const void* block = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  for (int result = 0; (result = archive_read_data_block(reader, &block, &size, &offset)) != ARCHIVE_EOF;) {
    if (result != ARCHIVE_OK) return Damaged(entry.name, archive_error_string(reader));
    if (size == 0) continue;
    const char* begin = static_cast<const char*>(block) - entry.bytes.size();
    const bool in_place =
        entry.bytes.empty() ? begin >= packed.bytes.begin() && begin < packed.bytes.end() : begin == entry.bytes.data();
    if (!in_place) return Invalid(entry.name, " can't be read in place.\nSave each array by itself, with numpy.save.");
    entry.bytes = {begin, entry.bytes.size() + size};
  }
  packed.Evict();
  return entry;
}

}  // namespace

std::vector<uint8_t> CopyOut(const Blob& blob, std::span<const uint8_t> part) {
  std::vector<uint8_t> copy;
  copy.reserve(part.size());
  while (copy.size() < part.size()) {
    const auto piece = part.subspan(copy.size(), std::min(kEvictionBytes, part.size() - copy.size()));
    copy.insert(copy.end(), piece.begin(), piece.end());
    blob.Evict();
  }
  return copy;
}

absl::StatusOr<Blob> Decompress(Blob blob, const SizeLimit& limit) {
  const std::string_view bytes = blob.bytes;
  if (bytes.starts_with(kGzipMagic)) return Gunzip(blob, limit);
  if (!bytes.starts_with("\3757zXZ") && !bytes.starts_with("BZh") && !bytes.starts_with("\x28\xb5\x2f\xfd"))
    return blob;
  const Reader reader(archive_read_new(), archive_read_free);
  archive_read_support_filter_xz(reader.get());
  archive_read_support_filter_bzip2(reader.get());
  archive_read_support_filter_zstd(reader.get());
  archive_read_support_format_raw(reader.get());
  archive_entry* entry = nullptr;
  if (archive_read_open_memory(reader.get(), bytes.data(), bytes.size()) != ARCHIVE_OK ||
      archive_read_next_header(reader.get(), &entry) != ARCHIVE_OK) {
    return Damaged(blob.name, archive_error_string(reader.get()));
  }
  return ReadEntry(reader.get(), blob, blob.name, 0, 0, limit);
}

absl::StatusOr<Blob> ReadDecompressed(const std::filesystem::path& path, const SizeLimit& limit) {
  ASSIGN_OR_RETURN(Blob blob, MapFile(path));
  return Decompress(std::move(blob), limit);
}

absl::StatusOr<Members> ReadArchive(const Blob& archive, absl::FunctionRef<bool(std::string_view)> wanted,
                                    const SizeLimit& limit) {
  const Reader reader(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(reader.get());
  archive_read_support_format_zip(reader.get());
  if (archive.bytes.empty() ||
      archive_read_open_memory(reader.get(), archive.bytes.data(), archive.bytes.size()) != ARCHIVE_OK) {
    return WrongFormat(archive, "a zip or tar archive");
  }
  Members members;
  double held = 0;
  while (true) {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(reader.get(), &entry);
    if (result == ARCHIVE_EOF) return members;
    // A warning is about a name that the locale can't spell.
    if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
      return Damaged(archive.name, archive_error_string(reader.get()));
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    const std::string name = std::filesystem::path(path).filename();
    if (!wanted(name)) continue;
    const size_t size = std::max<int64_t>(archive_entry_size(entry), 0);
    if (archive.mapped && size >= kLeastSharedBytes &&
        std::string_view(archive_format_name(reader.get())).ends_with("(uncompressed)")) {
      ASSIGN_OR_RETURN(members[name], BorrowEntry(reader.get(), archive, absl::StrCat(name, " in ", archive.name)));
      continue;
    }
    RETURN_IF_ERROR(CheckUnpackedSize(archive, held + size, limit));
    ASSIGN_OR_RETURN(Blob member,
                     ReadEntry(reader.get(), archive, absl::StrCat(name, " in ", archive.name), size, held, limit));
    held += member.bytes.size();
    if (!members.emplace(name, std::move(member)).second) return Invalid(archive.name, " holds ", name, " twice.");
  }
}

absl::Status WrongFormat(const Blob& blob, std::string_view format) {
  if (blob.bytes.empty()) return Invalid(blob.name, " is empty.");
  const std::string start = absl::AsciiStrToLower(blob.bytes.substr(0, 256));
  for (const auto& [mark, what] : {std::pair("<html", "a web page"),
                                   {"<!doctype", "a web page"},
                                   {"<?xml", "an XML message"},
                                   {"git-lfs", "a Git LFS pointer"}}) {
    if (start.find(mark) != std::string::npos) return Invalid(blob.name, " is ", what, ", not ", format, ".");
  }
  return Invalid(blob.name, " is not ", format, ".");
}

}  // namespace lockstep::data
