#include "data/sources/test_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace lockstep::data {

TestServer::TestServer(std::map<std::string, std::string> replies)
    : replies_(std::move(replies)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, 16) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    std::perror("the test server can't listen");
    std::abort();
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0; close(connection))
      Answer(connection);
  });
}

TestServer::~TestServer() {
  Stop();
  close(listener_);
}

void TestServer::Stop() {
  shutdown(listener_, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

std::string TestServer::Ok(const std::string& body) {
  return "HTTP/1.0 200 OK\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body;
}

void TestServer::Answer(int connection) {
  std::string request;
  char byte = 0;
  while (!request.ends_with("\r\n\r\n")) {
    if (read(connection, &byte, 1) != 1) return;
    request += byte;
  }
  ++requests_;
  const size_t start = request.find(' ') + 1;
  const auto found = replies_.find(request.substr(start, request.find(' ', start) - start));
  const std::string reply = found != replies_.end() ? found->second : "HTTP/1.0 404 Not Found\r\n\r\n";
  if (reply.starts_with(kCrawl)) {
    for (size_t sent = sizeof(kCrawl) - 1; sent < reply.size(); sent += 2000, usleep(20'000)) {
      if (send(connection, &reply[sent], std::min<size_t>(2000, reply.size() - sent), MSG_NOSIGNAL) < 0) break;
    }
    return;
  }
  send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
  if (reply.ends_with(kStall)) recv(connection, &byte, 1, 0);
}

}  // namespace lockstep::data
