// One real use of each package that docs/javascript.md lists.

import { decode, encode } from "@msgpack/msgpack";
import { gcm } from "@noble/ciphers/aes.js";
import { bytesToHex } from "@noble/ciphers/utils.js";
import Ajv from "ajv";
import { addMonths, format, parseISO } from "date-fns";
import { de } from "date-fns/locale/de";
import Decimal from "decimal.js";
import { XMLParser } from "fast-xml-parser";
import { SignJWT, jwtVerify } from "jose";
import { camelCase, cloneDeep, groupBy } from "lodash-es";
import unorm from "unorm";
import { v4, v5, version } from "uuid";
import { z } from "zod";

const SECRET = new TextEncoder().encode("a secret of at least thirty-two bytes");
const Order = z.object({ email: z.email(), mood: z.emoji(), count: z.number().int() });
const isName = new Ajv().compile({ type: "string", pattern: "^[A-Z]", minLength: 2 });

export const PROBES: Record<string, () => unknown> = {
  ajv: () => [isName("Ann"), isName("ann"), isName.errors?.[0].keyword],
  ciphers: () => bytesToHex(gcm(new Uint8Array(16), new Uint8Array(12)).encrypt(new Uint8Array(16))),
  "date-fns": () => format(addMonths(parseISO("2024-01-31T10:00:00Z"), 1), "PPPP", { locale: de }),
  decimal: () => new Decimal("0.1").plus("0.2").times(3).toFixed(20),
  async jose() {
    const token = await new SignJWT({ sub: "ann" }).setProtectedHeader({ alg: "HS256" }).sign(SECRET);
    return (await jwtVerify(token, SECRET)).payload.sub;
  },
  lodash: () => JSON.stringify(groupBy(cloneDeep(["a b", "A_b"]), camelCase)),
  msgpack: () => [bytesToHex(encode({ a: 1 })), decode(Uint8Array.of(0x92, 1, 0xa1, 0x62))],
  unorm: () => unorm.nfd("Crème").replace(/\p{M}/gu, ""),
  uuid: () => [v5("example.com", v5.DNS), version(v4()), v4() === v4()],
  xml: () => JSON.stringify(new XMLParser().parse("<order><item>tea</item><n>2</n></order>")),
  zod: () => Order.safeParse({ email: "ann", mood: "🌊", count: 2 }).error?.issues.map(({ path }) => path),
};
