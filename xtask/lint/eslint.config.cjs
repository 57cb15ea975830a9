// `cargo xtask lint` keeps these two packages in its cache, and puts them on NODE_PATH.
const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { eqeqeq: 'error', 'no-var': 'error', 'prefer-const': 'error' },
  },
  { files: ['**/*.js'], languageOptions: { sourceType: 'commonjs' } },
  {
    files: ['loopscope/src/output/html/page/*.js'],
    languageOptions: { sourceType: 'script', globals: globals.browser },
  },
];
