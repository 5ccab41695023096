// Calls a server through @grpc/grpc-js, and prints what each kind of call gave, as JSON.
//
//   node identify.js HOST:PORT [CA.pem] < request.json

const fs = require("fs");
const path = require("path");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const GZIP = 2;
const [address, authority] = process.argv.slice(2);
const request = JSON.parse(fs.readFileSync(0, "utf8"));
const proto = path.join(__dirname, "../../proto/ringserve/v1/service.proto");
const { Inference } = grpc.loadPackageDefinition(loader.loadSync(proto)).ringserve.v1;
const credentials = authority
  ? grpc.credentials.createSsl(fs.readFileSync(authority))
  : grpc.credentials.createInsecure();

function unary(client, message) {
  return new Promise((resolve) =>
    client.Identify(message, { deadline: Date.now() + 60000 }, (error, reply) =>
      resolve(error ? grpc.status[error.code] : reply.probabilities),
    ),
  );
}

async function streamed(client) {
  const call = client.IdentifyStream();
  for (let sent = 0; sent < 3; sent++) call.write(request);
  call.end();
  const replies = [];
  for await (const reply of call) replies.push(reply.probabilities);
  return replies;
}

async function main() {
  const plain = new Inference(address, credentials);
  const gzip = new Inference(address, credentials, { "grpc.default_compression_algorithm": GZIP });
  const answers = [await unary(plain, request), await unary(gzip, request)];
  answers.push(...(await streamed(plain)));
  const absent = await unary(plain, { ...request, model: "absent" });
  console.log(JSON.stringify({ answers, absent }));
  plain.close();
  gzip.close();
}

main();
