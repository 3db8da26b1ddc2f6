import { OFREPWebProvider } from "@openfeature/ofrep-web-provider";
import { OpenFeature } from "@openfeature/web-sdk";

globalThis.visit = async (baseUrl, key, targetingKey) => {
  const provider = new OFREPWebProvider({ baseUrl, headers: [["X-API-Key", key]] });
  await OpenFeature.setProviderAndWait(provider, { targetingKey, experiments: ["shop"] });
  return OpenFeature.getClient().getStringDetails("shop", "default");
};
