import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const [baseUrl, key] = process.argv.slice(2);
await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl, headers: [["X-API-Key", key]] }));
const client = OpenFeature.getClient();
const seen = [];
for (const [flag, targetingKey] of [["shop", "ann"], ["shop", "bob"], ["shop", "ann"], ["gone", "ann"]]) {
  seen.push(await client.getStringDetails(flag, "default", { targetingKey }));
}
console.log(JSON.stringify(seen));
