// Uses one JavaScript client with the gateway as its only URL, and prints the results as JSON.
// Standard input has the options, as test_gateway_clients.py writes them.
const { library, node, index, gzip, documents, query } = JSON.parse(
  require("fs").readFileSync(0, "utf8"),
);
const { Client } = require(library);
const isElastic = library === "@elastic/elasticsearch";
const wrapBody = (body) => (isElastic ? body : { body });
const getBody = async (request) => (isElastic ? await request : (await request).body);
const getRanking = (response) => [
  response.lmir_es.ranked_by,
  response.hits.hits.map((hit) => hit._id),
];

async function searchAfterSniffing() {
  const client = new Client({ node, sniffOnStart: true });
  await new Promise((resolve, reject) =>
    (isElastic ? client.diagnostic : client).on("sniff", (e) => (e ? reject(e) : resolve())),
  );
  const response = await getBody(client.search({ index, ...wrapBody({ query }) }));
  const urls = client.connectionPool.connections.map((connection) => connection.url.origin);
  await client.close();
  return { urls, search: getRanking(response) };
}

async function runCalls() {
  const client = new Client({ node, compression: isElastic ? gzip : gzip && "gzip" });
  const existsBefore = await getBody(client.indices.exists({ index }));
  await client.indices.create({ index, ...wrapBody({ settings: { number_of_replicas: 0 } }) });
  const bulk = await client.helpers.bulk({
    datasource: documents,
    onDocument: (document) => ({ index: { _index: index, _id: document.key } }),
  });
  await client.indices.refresh({ index });

  const scanned = [];
  const scroll = { index, size: 40, ...wrapBody({ query }) };
  for await (const document of client.helpers.scrollDocuments(scroll)) scanned.push(document.key);
  const msearch = await getBody(client.msearch({ body: [{ index }, { query }] }));
  const mget = await getBody(client.mget({ index, ...wrapBody({ ids: ["d1", "absent"] }) }));
  const missing = await client
    .search({ index: `${index}-absent`, ...wrapBody({ query }) })
    .catch((error) => error);
  const results = {
    ping: await getBody(client.ping()),
    version: (await getBody(client.info())).version.number,
    exists: [existsBefore, await getBody(client.indices.exists({ index }))],
    bulk: [bulk.successful, bulk.failed],
    search: getRanking(await getBody(client.search({ index, ...wrapBody({ query }) }))),
    msearch: getRanking(msearch.responses[0]),
    count: (await getBody(client.count({ index, ...wrapBody({ query }) }))).count,
    get: (await getBody(client.get({ index, id: "d1" })))._source,
    mget: mget.docs.map((document) => document.found),
    scan: scanned.sort(),
    health: (await getBody(client.cluster.health({ index }))).status,
    missing: [missing.meta.statusCode, missing.meta.body.error.type],
    sniff: await searchAfterSniffing(),
  };
  await client.close();
  return results;
}

runCalls().then((results) => console.log(JSON.stringify(results)));
