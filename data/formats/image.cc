#include "data/formats/image.h"

#include <leptonica/allheaders.h>
#include <png.h>
#include <tiffio.h>

#include <algorithm>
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

absl::Status Unreadable(const Blob& blob, std::string_view cause) {
  return Invalid(blob.name, " is damaged, cut short, or of a kind that can't be read: ", cause, ".");
}

// A file in memory, as libtiff reads one.
struct TiffSource {
  std::string_view bytes;
  toff_t position = 0;
  std::string error;

  static TiffSource& Of(thandle_t handle) { return *static_cast<TiffSource*>(handle); }
  static toff_t Size(thandle_t handle) { return Of(handle).bytes.size(); }
  static toff_t Seek(thandle_t handle, toff_t offset, int whence) {
    toff_t& position = Of(handle).position;
    return position = offset + (whence == SEEK_CUR ? position : whence == SEEK_END ? Size(handle) : 0);
  }
  static tmsize_t Read(thandle_t handle, void* out, tmsize_t size) {
    TiffSource& source = Of(handle);
    const tmsize_t count = source.bytes.copy(static_cast<char*>(out), size, std::min(source.position, Size(handle)));
    source.position += count;
    // Of a palette that is cut off, libtiff only warns.
    if (count < size && source.error.empty()) source.error = "the file ends early";
    return count;
  }
  static int OnError(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format, va_list arguments) {
    std::array<char, 200> text = {};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    if (Of(handle).error.empty()) Of(handle).error = text.data();
    return 1;
  }

  TIFF* Open() {
    TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
    const absl::Cleanup freer = [options] { TIFFOpenOptionsFree(options); };
    TIFFOpenOptionsSetErrorHandlerExtR(options, OnError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options, [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    return TIFFClientOpenExt(
        "the file", "r", this, Read, /*write=*/Read, Seek, [](thandle_t) { return 0; }, Size, nullptr, nullptr,
        options);
  }
};

absl::StatusOr<Split> DecodeTiff(const Blob& blob, const SizeLimit& limit) {
  TiffSource source = {.bytes = blob.bytes};
  const std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff(source.Open(), TIFFClose);
  if (tiff == nullptr || !source.error.empty()) return Unreadable(blob, source.error);
  uint32_t width = 0, height = 0;
  uint16_t orientation = 0, extra_samples = 0, *extra_kinds = nullptr;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &height);
  TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_ORIENTATION, &orientation);
  TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_EXTRASAMPLES, &extra_samples, &extra_kinds);
  // Told that colours are already multiplied by their opacity, libtiff leaves them as they are.
  if (extra_samples > 0) extra_kinds[0] = EXTRASAMPLE_ASSOCALPHA;
  // Pillow turns a TIFF upright. libtiff does the mirroring, and the last four orientations need a transposition too.
  const bool transposed = orientation >= ORIENTATION_LEFTTOP;
  if (orientation == ORIENTATION_RIGHTTOP) TIFFSetField(tiff.get(), TIFFTAG_ORIENTATION, ORIENTATION_BOTLEFT);
  if (orientation == ORIENTATION_LEFTBOT) TIFFSetField(tiff.get(), TIFFTAG_ORIENTATION, ORIENTATION_TOPRIGHT);
  ASSIGN_OR_RETURN(Split image, BlankImage(blob, transposed ? width : height, transposed ? height : width, 3, limit));
  std::vector<uint32_t> raster(image.height * image.width);
  if (TIFFReadRGBAImageOriented(tiff.get(), width, height, raster.data(), ORIENTATION_TOPLEFT, /*stop_on_error=*/1) ==
      0)
    return Unreadable(blob, source.error);
  for (int64_t i = 0; i < image.height * image.width; ++i) {
    const uint32_t abgr = raster[transposed ? i % image.width * width + i / image.width : i];
    for (int channel = 0; channel < 3; ++channel) image.pixels[3 * i + channel] = abgr >> (8 * channel);
  }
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
  const auto unreadable = [&blob] { return Unreadable(blob, first_complaint); };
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
  image.width = pixGetWidth(pix.get());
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
  if (blob.bytes.starts_with("II") || blob.bytes.starts_with("MM")) return DecodeTiff(blob, limit);
  return DecodeWithLeptonica(blob, limit);
}

}  // namespace lockstep::data
