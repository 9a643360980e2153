// What the engine lacks. Each of these must give the right answer or throw.

const LETTER = "\\p{L}";
const KEY = new Uint8Array(16);

export const GAPS: Record<string, () => unknown> = {
  "property in a literal": () => "añb 12 Яж𐐀".match(/\p{L}+/gu),
  "property in a set": () => "AÉb".match(/[\p{Lu}--[A-Z]]/gv),
  "property in new RegExp": () => "é_1 ж-".match(new RegExp(`[${LETTER}_]+|\\P{L}`, "gu")),
  "property made at run time": () => new RegExp(["\\p", "{Script=Thai}"].join(""), "u"),
  normalize: () => "é".normalize("NFD"),
  Intl: () => new Intl.NumberFormat("de").format(1234.5),
  "number in a locale": () => (1234.5).toLocaleString("de"),
  "list in a locale": () => [1234n].toLocaleString(),
  "date in a locale": () => new Date(0).toLocaleDateString("de"),
  localeCompare: () => "a".localeCompare("B"),
  "case in a locale": () => "É".toLocaleLowerCase("fr"),
  "case in Turkish": () => "I".toLocaleLowerCase("tr"),
  "AES key": () => crypto.subtle.importKey("raw", KEY, "AES-GCM", false, ["encrypt"]),
  "new AES key": () => crypto.subtle.generateKey({ name: "AES-GCM", length: 128 }, false, ["encrypt"]),
};
