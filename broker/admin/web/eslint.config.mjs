// For all of the project's JavaScript. Paths are from the top of the checkout.
import js from '@eslint/js';
import stylistic from '@stylistic/eslint-plugin';
import globals from 'globals';

export default [
    js.configs.recommended,
    {
        plugins: {'@stylistic': stylistic},
        rules: {
            '@stylistic/max-len': ['error', 100],
            '@stylistic/no-trailing-spaces': 'error',
            '@stylistic/quotes': ['error', 'single', {avoidEscape: true}],
            '@stylistic/semi': 'error',
            'eqeqeq': 'error',
            'no-eval': 'error',
            'no-implied-eval': 'error',
            'no-restricted-properties': ['error', {property: 'innerHTML'}, {property: 'outerHTML'},
                                         {property: 'insertAdjacentHTML'}],
            'no-shadow': 'error',
            'no-var': 'error',
            'prefer-const': 'error',
        },
    },
    {files: ['broker/**'], languageOptions: {globals: globals.browser}},
    {files: ['cluster-tests/**'], languageOptions: {globals: globals.node, sourceType: 'commonjs'}},
];
