#ifndef DATA_SOURCES_TEST_SERVER_H_
#define DATA_SOURCES_TEST_SERVER_H_

#include <atomic>
#include <map>
#include <string>
#include <thread>

namespace lockstep::data {

// An HTTP server on loopback, for tests.
class TestServer {
 public:
  // `replies` holds the raw reply for each path; any other path gets a 404. After a reply that ends in
  // kStall, the connection stays open until the client gives up. One that starts with kCrawl comes at 100 kB/s.
  explicit TestServer(std::map<std::string, std::string> replies);
  ~TestServer();

  static constexpr char kStall[] = "<stall>";
  static constexpr char kCrawl[] = "<crawl>";
  static std::string Ok(const std::string& body);

  const std::string& url() const { return url_; }
  int requests() const { return requests_; }

  // Connections are refused from now on.
  void Stop();

 private:
  void Answer(int connection);

  std::map<std::string, std::string> replies_;
  int listener_;
  std::string url_;
  std::atomic<int> requests_ = 0;
  std::thread thread_;
};

}  // namespace lockstep::data

#endif  // DATA_SOURCES_TEST_SERVER_H_
