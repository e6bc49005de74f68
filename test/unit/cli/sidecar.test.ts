import { expect, it } from "vitest";
import { parseAddress } from "../../../src/cli/setting-values.ts";
import { askSidecar } from "../../../src/cli/sidecar.ts";

it.each([
  [":9742", "127.0.0.1"],
  ["0.0.0.0:9742", "127.0.0.1"],
  ["[::]:9742", "[::1]"],
  ["192.0.2.1:9742", "192.0.2.1"],
  ["[2001:db8::1]:9742", "[2001:db8::1]"],
])("notices a sidecar that listens on %s, though it refuses its status", async (listen, address) => {
  const get = async (url) => {
    if (url !== `http://${address}:9742/status`) throw { code: "ECONNREFUSED" };
    return { status: 403 };
  };
  expect((await askSidecar({ get }, parseAddress(listen))).silence).toContain("HTTP 403");
});
