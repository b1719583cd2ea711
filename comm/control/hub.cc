#include "comm/control/hub.h"

#include "base/status.h"
#include "comm/control/awake_clock.h"
#include "comm/wire/forks.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

// The connection of a rank that was dropped stays this long, so that a frozen one finds its verdict when it thaws.
constexpr double kTimeoutsToThaw = 10;

Route RouteOf(const Descriptor& socket) {
  const Route route{PeerAddress(socket), OwnAddress(socket)};
  return IsLoopback(route.peer_address) || route.peer_address == route.hub_address ? Route() : route;
}

}  // namespace

Hub::Hub(Descriptor listener, Hello own, std::string secret, Timing timing,
         std::function<void(const std::string&)> warn)
    : listener_(std::move(listener)),
      secret_(std::move(secret)),
      timing_(timing),
      warn_(std::move(warn)),
      membership_(std::move(own), timing),
      thread_(&Hub::Run, this) {}

Hub::~Hub() {
  stop_ = true;
  thread_.join();
}

void Hub::Run() {
  KeepFromForks(listener_);
  for (AwakeClock clock(timing_); !membership_.Done();) {
    std::vector<pollfd> interests = {{.fd = listener_.get(), .events = POLLIN}};
    for (const auto& [id, caller] : callers_) interests.push_back(caller.connection.Interest());
    poll(interests.data(), interests.size(), membership_.InAHurry() ? 10 : timing_.tick_ms());
    const double now = clock.Now();
    membership_.SetTime(now);

    for (auto interest = interests.begin(); auto& [id, caller] : callers_) {
      if ((++interest)->revents != 0) Read(id, caller, now);
    }
    std::erase_if(callers_, [&](const auto& entry) {
      const auto& [id, caller] = entry;
      if (caller.connection.closed()) return membership_.OnDisconnect(id), true;
      const double limit = (caller.accepted ? kTimeoutsToThaw : 1) * timing_.timeout;
      return !membership_.Needs(id) && now - caller.last_heard > limit;
    });
    while (interests[0].revents != 0) {
      Descriptor socket = Accept(listener_);
      if (!socket.valid()) break;
      KeepFromForks(socket);
      callers_.emplace(next_id_++, Caller{Connection(std::move(socket)), now});
    }
    stop_ ? membership_.OnStop() : membership_.OnTick();
    CarryOutActions();
  }
  callers_.clear();
}

void Hub::Read(PeerId id, Caller& caller, double now) {
  std::vector<Message> inbox;
  if (caller.connection.Pump(inbox)) {
    caller.last_heard = now;
    membership_.OnBytes(id);
  }
  for (Message& message : inbox) {
    caller.accepted ? membership_.OnMessage(id, std::move(message)) : Handshake(id, caller, message);
    CarryOutActions();
  }
  if (!caller.accepted && caller.connection.forged())
    membership_.OnRefusal("a process has another secret than rank 0.");
}

void Hub::Handshake(PeerId id, Caller& caller, const Message& message) {
  Connection& connection = caller.connection;
  if (connection.closed() || !membership_.TakesConnections()) return;
  if (message.kind == Kind::kHello && (secret_.empty() || message.verified)) {
    caller.accepted = membership_.OnHello(id, Hello::Read(message.fields), RouteOf(connection.socket()));
    if (caller.accepted) connection.Trust();
  } else if (connection.authenticating()) {
    connection.Close();
  } else if (message.kind == Kind::kHello) {
    Refuse(connection, Invalid("a process came with no secret, and rank 0 has one.\n",
                               "Set LOCKSTEP_TRUST_NETWORK=1 on all nodes or on none, or check --master-port."));
  } else if (message.kind == Kind::kChallenge && secret_.empty()) {
    Refuse(connection, Invalid("a process came with a secret, and rank 0 has none."));
  } else if (message.kind == Kind::kChallenge && message.fields.size() == 1) {
    const std::string challenge = NewChallenge();
    connection.Send(Encode(Kind::kChallenge, Fields{challenge}));
    connection.Authenticate(secret_, message.fields[0], challenge, /*as_hub=*/true);
  }
}

void Hub::Refuse(Connection& connection, const absl::Status& objection) {
  connection.Send(Encode(Kind::kVerdict, Verdict{objection}.Write()));
  connection.Close();
  membership_.OnRefusal(objection.message());
}

void Hub::CarryOutActions() {
  // These come first, as a rank may act on them as soon as it has its message: the next job may want the same port.
  has_newcomers_ = membership_.newcomers().has_admissible();
  available_nodes_ = membership_.newcomers().nodes();
  if (!membership_.TakesConnections()) listener_.Close();

  for (const Action& action : membership_.actions()) {
    if (const auto* send = std::get_if<Send>(&action)) {
      if (callers_.contains(send->to)) callers_.at(send->to).connection.Send(send->frame);
    } else if (const auto* disconnect = std::get_if<Disconnect>(&action)) {
      callers_.at(disconnect->peer).connection.Close();
    } else {
      warn_(std::get<Warn>(action).text);
    }
  }
  membership_.actions().clear();
}

}  // namespace lockstep::comm
