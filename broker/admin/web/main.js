// The frame around the views: who is logged in, which view the address names, and refreshing it.
import {dropLogin, Failure, get, hasLogin, may, reasonOf} from './api.js';
import {clusterView} from './cluster.js';
import {connectionsView} from './connections.js';
import {make, patch, region} from './dom.js';
import {exchangesView, exchangeView} from './exchanges.js';
import * as format from './format.js';
import {brand, loginForm} from './login.js';
import {overviewView} from './overview.js';
import {policiesView} from './policies.js';
import {queueView} from './queue.js';
import {queuesView} from './queues.js';
import {usersView} from './users.js';
import {actions, button, empty, name} from './widgets.js';

const REFRESH_MS = 2000;

/** @type {{id: string, label: string, tag?: string, all(): View, one?(which: Named): View}[]} */
const SECTIONS = [
    {id: '', label: 'Overview', all: overviewView},
    {id: 'queues', label: 'Queues', all: queuesView, one: queueView},
    {id: 'exchanges', label: 'Exchanges', all: exchangesView, one: exchangeView},
    {id: 'connections', label: 'Connections', all: connectionsView},
    {id: 'policies', label: 'Policies', tag: 'policymaker', all: policiesView},
    {id: 'cluster', label: 'Cluster', tag: 'monitoring', all: clusterView},
    {id: 'users', label: 'Users', tag: 'administrator', all: usersView},
];

/** @type {View | null} */
let view = null;
let updatedMs = 0; // When the view was last shown; 0 until then.
let round = 0; // An answer to an earlier one is dropped.
let timer = 0;

function segments() {
    return location.hash.split('?')[0].split('/').slice(1);
}

function currentSection() {
    return SECTIONS.find(section => section.id === (segments()[0] ?? ''));
}

/** @param {User} user */
function chooseView(user) {
    const section = currentSection();
    if (!section)
        throw new Failure(404, 'There is no such page');
    if (section.tag && !may(user, section.tag))
        throw new Failure(403, `This page is for users with the tag ${section.tag}`);
    const [, vhost, thing] = segments().map(decodeURIComponent);
    return section.one && thing ? section.one({vhost, name: thing}) : section.all();
}

function logOut() {
    dropLogin();
    location.replace(location.pathname); // Forgets all that the user has seen.
}

/** @param {User} user */
function header(user) {
    const tabs = SECTIONS.filter(({tag}) => !tag || may(user, tag)).map(section => make('a',
        {'href': `#/${section.id}`, 'aria-current': section === currentSection() && 'page'},
        section.label));
    return [brand(), make('nav', {}, tabs),
        actions(make('span.muted', {}, name(user.name)), button('Log out', logOut))];
}

/** @param {string | null} text */
function showTrouble(text) {
    patch(region('trouble'), text && make('p', {}, text));
    region('main').classList.toggle('stale', text !== null);
}

/** @param {string} reason */
function showLogin(reason) {
    dropLogin();
    view = null;
    document.title = 'Log in · Tercet';
    showTrouble(null);
    patch(region('header'), null);
    document.querySelector('dialog')?.close();
    region('main').replaceChildren(loginForm(reason, navigate));
    region('main').querySelector('input')?.focus();
}

/** @param {unknown} error */
function showFailure(error) {
    const passing = error instanceof Failure && (error.status === 0 || error.status >= 500);
    if (passing && updatedMs) {
        showTrouble(`${reasonOf(error)} This is how things stood at ${format.moment(updatedMs)}. ` +
            'Trying again; the other nodes serve this page too.');
        return;
    }
    showTrouble(null);
    updatedMs = 0;
    patch(region('main'), make('section.card', {role: 'alert'},
        empty([reasonOf(error), passing && ' Trying again.'])));
}

async function update() {
    clearTimeout(timer);
    if (!hasLogin() || document.hidden)
        return;
    const mine = ++round;
    /** @type {User | undefined} */
    let user;
    try {
        user = /** @type {User} */ (await get('whoami'));
        patch(region('header'), header(user));
        const shown = view = view ?? chooseView(user);
        const content = await shown.render(user);
        if (mine !== round)
            return;
        document.title = `${shown.title} · Tercet`;
        patch(region('main'), content);
        showTrouble(null);
        updatedMs = Date.now();
    } catch (error) {
        if (mine !== round)
            return;
        if (!user && error instanceof Failure && error.status === 401)
            showLogin(`You were logged out. ${reasonOf(error)}`);
        else
            showFailure(error);
    }
    timer = setTimeout(update, REFRESH_MS);
}

function navigate() {
    if (!hasLogin()) {
        showLogin('');
        return;
    }
    view = null;
    updatedMs = 0;
    round++;
    document.querySelector('dialog')?.close();
    region('main').replaceChildren(make('p.empty.loading', {}, 'Loading…'));
    region('main').focus({preventScroll: true});
    update();
}

window.addEventListener('hashchange', navigate);
window.addEventListener('refresh', update);
document.addEventListener('visibilitychange', update);
navigate();
