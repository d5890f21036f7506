import js from "@eslint/js";
import globals from "globals";

// Names from a recording must stay text, so the page may use nothing that parses HTML.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc", "createContextualFragment"];

export default [
  { ignores: ["target"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property }))],
    },
  },
  { files: ["tests/**", "benchmarks/**"], languageOptions: { globals: globals.node } },
];
