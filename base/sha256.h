#ifndef BASE_SHA256_H_
#define BASE_SHA256_H_

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace lockstep {

class Sha256 {
 public:
  Sha256();
  Sha256& Add(std::string_view bytes);
  // The digest in lower-case hex. Nothing may be added afterwards.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

inline std::string Sha256Of(std::string_view bytes) { return Sha256().Add(bytes).Finish(); }

}  // namespace lockstep

#endif  // BASE_SHA256_H_
