// Asking before a change, and saying how it went.
import {parseJson, reasonOf} from './api.js';
import {make, patch, refresh, region} from './dom.js';
import {actions, button} from './widgets.js';

const NOTICE_MS = 8000;
let noticeTimer = 0;

/** @param {string} text */
export function announce(text) {
    patch(region('notice'), make('p', {}, text));
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(() => patch(region('notice'), null), NOTICE_MS);
}

/** @param {Field} field */
function control({name, value = '', type, choices, required}) {
    if (choices) {
        return make('select', {name}, choices.map(
            choice => make('option', {value: choice, selected: choice === value}, choice)));
    }
    if (type === 'lines')
        return make('textarea', {name, rows: '4', spellcheck: 'false'}, value);
    const autocomplete = type === 'password' ? 'new-password' : 'off';
    return make('input', {name, type, value, required, autocomplete, spellcheck: 'false'});
}

/** @param {Field} field */
function labelled(field) {
    return make('label', {}, make('span', {}, field.label), control(field),
        field.hint && make('small', {}, field.hint));
}

/** @param {Event} submission */
export function answersOf(submission) {
    submission.preventDefault();
    const data = new FormData(/** @type {HTMLFormElement} */ (submission.target));
    return /** @type {Record<string, string>} */ (Object.fromEntries(data));
}

/** @param {Question} question */
export function ask({title, text, fields = [], verb, dangerous, run}) {
    const dialog = /** @type {HTMLDialogElement} */ (make('dialog', {'aria-label': title}));
    const refusal = make('p.refusal', {role: 'alert'});

    /** @param {Event} event */
    async function onsubmit(event) {
        const answers = answersOf(event);
        if (dialog.hasAttribute('aria-busy'))
            return;
        dialog.setAttribute('aria-busy', 'true');
        patch(refusal, null);
        try {
            announce(await run(answers));
            dialog.close();
        } catch (error) {
            patch(refusal, reasonOf(error));
            if (!dialog.open)
                announce(reasonOf(error));
        }
        dialog.removeAttribute('aria-busy');
        refresh();
    }

    // Cancel comes first, and so has the focus where there is nothing to fill in.
    dialog.append(make('form', {onsubmit},
        make('h2', {}, title), text && make('p', {}, text), fields.map(labelled), refusal,
        actions(button('Cancel', () => dialog.close()),
            make(dangerous ? 'button.primary.danger' : 'button.primary', {}, verb))));
    dialog.onclose = () => dialog.remove();
    document.body.append(dialog);
    dialog.showModal();
}

/**
 * A field for a JSON object, to be read with `objectOf`.
 * @param {string} label
 * @param {string} example
 * @returns {Field}
 */
export function objectField(label, example) {
    return {name: label.toLowerCase(), label, hint: `Optional, in JSON: ${example}`};
}

/**
 * @param {Record<string, string>} answers
 * @param {string} key
 * @returns {Table}
 */
export function objectOf(answers, key) {
    let value;
    try {
        value = parseJson(answers[key].trim() || '{}');
    } catch (error) {
        throw new Error(`The ${key} are not JSON. ${reasonOf(error)}`, {cause: error});
    }
    if (value === null || typeof value !== 'object' || Array.isArray(value))
        throw new Error(`The ${key} must be a JSON object, in braces`);
    return value;
}
