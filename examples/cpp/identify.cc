// Sends one RICH1 event with a pion, a kaon and a proton, and prints each track's probabilities.
//
//   identify [HOST:PORT [MODEL [CA.pem]]]

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>

#include "ringserve/v1/service.grpc.pb.h"

namespace v1 = ringserve::v1;

struct Particle {
  const char* name;
  double mass, x, y, momentum;  // GeV and mm.
};

constexpr Particle kParticles[] = {
    {"pi", 0.13957, -60, 150, 6}, {"K", 0.49368, 20, 200, 20}, {"p", 0.93827, 90, -170, 35}};

// Stands in for a detector: the track, and hits spaced evenly on its Cherenkov ring.
void AddParticle(const Particle& particle, v1::IdentifyRequest& request) {
  constexpr double kIndex = 1.0014, kMaxRadius = 100, kMaxHits = 60;
  const double beta = particle.momentum / std::hypot(particle.momentum, particle.mass);
  const double share = std::tan(std::acos(1 / (kIndex * beta))) / std::tan(std::acos(1 / kIndex));
  const int hits = std::lround(kMaxHits * share * share);
  for (int hit = 0; hit < hits; ++hit) {
    const double azimuth = 2 * M_PI * hit / hits;
    request.add_hits(particle.x + kMaxRadius * share * std::cos(azimuth));
    request.add_hits(particle.y + kMaxRadius * share * std::sin(azimuth));
  }
  for (double value : {particle.x, particle.y, particle.momentum}) request.add_tracks(value);
}

int main(int argc, char** argv) {
  auto credentials = grpc::InsecureChannelCredentials();
  if (argc > 3) {
    std::ifstream authority(argv[3]);
    grpc::SslCredentialsOptions tls;
    tls.pem_root_certs.assign(std::istreambuf_iterator<char>(authority), {});
    // With no certificates of its own, gRPC would trust the public authorities.
    if (tls.pem_root_certs.empty()) {
      std::fprintf(stderr, "identify: cannot read a certificate from %s\n", argv[3]);
      return 1;
    }
    credentials = grpc::SslCredentials(tls);
  }

  // One channel and one stub serve every thread of a program.
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The reply to a large batch passes gRPC's 4 MiB.
  const auto stub = v1::Inference::NewStub(
      grpc::CreateCustomChannel(argc > 1 ? argv[1] : "127.0.0.1:8001", credentials, arguments));

  // Arrays are flat and row-major. For several events, also fill hit_counts and track_counts.
  v1::IdentifyRequest request;
  request.set_model(argc > 2 ? argv[2] : "rich1");
  request.set_hit_columns(2);
  request.set_track_columns(3);
  for (const Particle& particle : kParticles) AddParticle(particle, request);

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
  v1::IdentifyReply reply;
  if (const grpc::Status status = stub->Identify(&context, request, &reply); !status.ok()) {
    std::fprintf(stderr, "identify: %s\n", status.error_message().c_str());
    return 1;
  }

  std::printf("truth status");
  for (const std::string& species : reply.species()) std::printf(" %6s", species.c_str());
  for (int track = 0; track < reply.status_size(); ++track) {
    std::printf("\n%-5s %6d", kParticles[track].name, static_cast<int>(reply.status(track)));
    for (int column = 0; column < reply.species_size(); ++column) {
      std::printf(" %6.4f", reply.probabilities(track * reply.species_size() + column));
    }
  }
  std::printf("\n");
}
