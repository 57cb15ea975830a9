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
    files: ['tests/workloads/suites/**/*.js', '**/next/app/**/*.js'],
    languageOptions: { sourceType: 'module' },
  },
  { files: ['tests/workloads/suites/jest/**/*.js'], languageOptions: { globals: globals.jest } },
  {
    files: ['loopscope/src/output/report/html/page/*.js'],
    languageOptions: { sourceType: 'script', globals: globals.browser },
  },
];
