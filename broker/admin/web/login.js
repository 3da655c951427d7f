// The login form.
import {dropLogin, get, keepLogin, reasonOf} from './api.js';
import {answersOf} from './dialog.js';
import {make, patch} from './dom.js';

export function brand() {
    return make('span.brand', {}, make('img', {src: 'web/icon.svg', alt: ''}), 'Tercet');
}

/**
 * @param {string} reason Why the last login ended, if it did by itself.
 * @param {() => void} onLogin
 */
export function loginForm(reason, onLogin) {
    const refusal = make('p.refusal', {role: 'alert'}, reason);

    /** @param {Event} event */
    async function onsubmit(event) {
        const {user, password} = answersOf(event);
        patch(refusal, null);
        keepLogin(user, password);
        try {
            await get('whoami');
            onLogin();
        } catch (error) {
            dropLogin();
            patch(refusal, reasonOf(error));
        }
    }

    return make('form.card.login', {onsubmit},
        make('h1', {}, brand()),
        make('label', {}, make('span', {}, 'User'), make('input',
            {name: 'user', required: true, autocomplete: 'username', autocapitalize: 'none'})),
        make('label', {}, make('span', {}, 'Password'), make('input',
            {name: 'password', type: 'password', autocomplete: 'current-password'})),
        refusal, make('button.primary', {}, 'Log in'));
}
