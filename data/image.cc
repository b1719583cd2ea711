#include "data/image.h"

#include <allheaders.h>
#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>

// These need <cstdio> first.
#include <jerror.h>
#include <jpeglib.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "base/status.h"

// libpng and libjpeg report an error by a longjmp, which skips destructors. So whatever has one lives outside Guarded.

namespace lockstep::data {
namespace {

struct Failure {
  std::jmp_buf jump;
  std::array<char, JMSG_LENGTH_MAX> message;
};

template <typename Steps>
absl::Status Guarded(const Blob& blob, Failure& failure, Steps steps) {
  if (setjmp(failure.jump) != 0) return Invalid(blob.name, " is damaged or cut short: ", failure.message.data(), ".");
  steps();
  return absl::OkStatus();
}

absl::StatusOr<Split> BlankImage(const Blob& blob, int64_t height, int64_t width, int64_t channels,
                                 const SizeLimit& limit) {
  // A progressive JPEG needs two more bytes for each of these.
  RETURN_IF_ERROR(
      limit.Check(absl::StrCat(blob.name, ", of ", width, " x ", height, " pixels,"), 3.0 * height * width * channels));
  Split image = {.count = 1, .height = height, .width = width, .channels = channels};
  image.pixels.resize(image.image_bytes());
  return image;
}

void OnPngError(png_structp png, const char* message) {
  Failure& failure = *static_cast<Failure*>(png_get_error_ptr(png));
  std::snprintf(failure.message.data(), failure.message.size(), "%s", message);
  std::longjmp(failure.jump, 1);
}

void ReadPngBytes(png_structp png, png_bytep out, size_t size) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (size > rest.size()) png_error(png, "the file ends early");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), size));
}

absl::StatusOr<Split> DecodePng(const Blob& blob, const SizeLimit& limit) {
  Failure failure = {};
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &failure, OnPngError, [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroyer = [&] { png_destroy_read_struct(&png, &info, nullptr); };
  if (info == nullptr) return absl::InternalError("libpng did not start.");
  std::string_view rest = blob.bytes;
  int passes = 0;
  RETURN_IF_ERROR(Guarded(blob, failure, [&] {
    png_set_read_fn(png, &rest, ReadPngBytes);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  }));
  ASSIGN_OR_RETURN(Split image, BlankImage(blob, png_get_image_height(png, info), png_get_image_width(png, info),
                                           png_get_channels(png, info), limit));
  RETURN_IF_ERROR(Guarded(blob, failure, [&] {
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < image.height; ++y)
        png_read_row(png, &image.pixels[y * image.width * image.channels], nullptr);
    }
  }));
  return image;
}

void OnJpegError(j_common_ptr jpeg) {
  Failure& failure = *static_cast<Failure*>(jpeg->client_data);
  jpeg->err->format_message(jpeg, failure.message.data());
  std::longjmp(failure.jump, 1);
}

// libjpeg only warns of a cut-off file, and fills the rest with grey. Its other warnings are common in good files.
void OnJpegMessage(j_common_ptr jpeg, int /*level*/) {
  if (jpeg->err->msg_code == JWRN_JPEG_EOF) OnJpegError(jpeg);
}

// JPEG files store the four inks inverted.
void CmykToRgb(Split& image) {
  std::vector<uint8_t>& pixels = image.pixels;
  for (int64_t i = 0; i < image.height * image.width; ++i) {
    const int brightness = pixels[4 * i + 3];
    for (int channel = 0; channel < 3; ++channel)
      pixels[3 * i + channel] = (pixels[4 * i + channel] * brightness + 127) / 255;
  }
  image.channels = 3;
  pixels.resize(image.image_bytes());
}

absl::StatusOr<Split> DecodeJpeg(const Blob& blob, const SizeLimit& limit) {
  Failure failure = {};
  jpeg_error_mgr errors = {};
  jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &failure};
  errors.error_exit = OnJpegError;
  errors.emit_message = OnJpegMessage;
  const absl::Cleanup destroyer = [&jpeg] { jpeg_destroy_decompress(&jpeg); };
  RETURN_IF_ERROR(Guarded(blob, failure, [&] {
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(blob.bytes.data()), blob.bytes.size());
    jpeg_read_header(&jpeg, TRUE);
  }));
  const bool cmyk = jpeg.out_color_space == JCS_CMYK;
  if (!cmyk) jpeg.out_color_space = JCS_RGB;
  ASSIGN_OR_RETURN(Split image, BlankImage(blob, jpeg.image_height, jpeg.image_width, cmyk ? 4 : 3, limit));
  RETURN_IF_ERROR(Guarded(blob, failure, [&] {
    jpeg_start_decompress(&jpeg);
    for (int64_t y = 0; y < image.height; ++y) {
      JSAMPROW row = &image.pixels[y * image.width * image.channels];
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
  }));
  if (cmyk) CmykToRgb(image);
  return image;
}

using OwnedPix = std::unique_ptr<PIX, decltype([](PIX* pix) { pixDestroy(&pix); })>;

// Leptonica has one handler of messages for all threads.
thread_local std::string first_complaint;

absl::StatusOr<Split> DecodeWithLeptonica(const Blob& blob, const SizeLimit& limit) {
  static std::once_flag once;
  std::call_once(once, [] {
    leptSetStderrHandler([](const char* message) {
      if (first_complaint.empty()) first_complaint = absl::StripAsciiWhitespace(message);
    });
    setMsgSeverity(L_SEVERITY_ERROR);
  });
  first_complaint.clear();
  const auto* bytes = reinterpret_cast<const l_uint8*>(blob.bytes.data());
  constexpr size_t kSignatureBytes = 12;
  l_int32 format = IFF_UNKNOWN, width = 0, height = 0;
  if (blob.bytes.size() < kSignatureBytes || findFileFormatBuffer(bytes, &format) != 0 || format == IFF_SPIX)
    return WrongFormat(blob, "an image");
  const auto unreadable = [&blob] {
    return Invalid(blob.name, " is damaged, cut short, or of a kind that can't be read: ", first_complaint, ".");
  };
  if (pixReadHeaderMem(bytes, blob.bytes.size(), &format, &width, &height, nullptr, nullptr, nullptr) != 0)
    return unreadable();
  ASSIGN_OR_RETURN(Split image, BlankImage(blob, std::max(height, 0), std::max(width, 0), 4, limit));
  OwnedPix pix(pixReadMem(bytes, blob.bytes.size()));
  // It reads a binary PGM's two bytes in the wrong order.
  if (pix && blob.bytes.starts_with("P5") && pixGetDepth(pix.get()) == 16)
    pix.reset(pixConvert16To8(pix.get(), L_LS_BYTE));
  if (pix) pix.reset(pixConvertTo32(pix.get()));
  // With some damage it complains and goes on.
  if (!pix || !first_complaint.empty()) return unreadable();
  image.width = pixGetWidth(pix.get());  // A TIFF may have been turned upright.
  image.height = pixGetHeight(pix.get());
  image.channels = 3;
  image.pixels.clear();
  for (const l_uint32 rgba : std::span(pixGetData(pix.get()), image.height * image.width)) {
    for (const int shift : {L_RED_SHIFT, L_GREEN_SHIFT, L_BLUE_SHIFT}) image.pixels.push_back(rgba >> shift);
  }
  return image;
}

}  // namespace

absl::StatusOr<Split> DecodeImage(const Blob& blob, const SizeLimit& limit) {
  if (blob.bytes.starts_with("\x89PNG")) return DecodePng(blob, limit);
  if (blob.bytes.starts_with("\xff\xd8")) return DecodeJpeg(blob, limit);
  return DecodeWithLeptonica(blob, limit);
}

}  // namespace lockstep::data
