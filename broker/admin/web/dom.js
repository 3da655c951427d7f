// Making elements and keeping them up to date. A string only ever becomes a text node.

const SVG_TAGS = new Set(['svg', 'path']);
const HANDLERS = /** @type {const} */ (['onclick', 'oninput', 'onchange', 'onsubmit']);

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flatten(child) {
    return Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : [];
}

/**
 * @param {string} kind A tag, and then any classes: 'td.number'.
 * @param {Record<string, string | boolean | undefined | ((event: Event) => unknown)>} attributes
 * @param {Child[]} children
 */
export function make(kind, attributes = {}, ...children) {
    const [tag, ...classes] = kind.split('.');
    const element = SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag)
        : document.createElement(tag);
    element.classList.add(...classes);
    for (const [name, value] of Object.entries(attributes)) {
        if (typeof value === 'function')
            Object.assign(element, {[name]: value});
        else if (value !== false && value !== undefined)
            element.setAttribute(name, value === true ? '' : value);
    }
    element.append(...flatten(children));
    return element;
}

/**
 * @param {HTMLElement} live
 * @param {HTMLElement} fresh
 */
function patchAttributes(live, fresh) {
    for (const name of new Set([...live.getAttributeNames(), ...fresh.getAttributeNames()])) {
        const value = fresh.getAttribute(name);
        if (value === null)
            live.removeAttribute(name);
        else if (value !== live.getAttribute(name))
            live.setAttribute(name, value);
    }
    for (const handler of HANDLERS)
        Object.assign(live, {[handler]: fresh[handler]});
}

/**
 * @param {Node} parent
 * @param {Node} model
 */
function patchChildren(parent, model) {
    const lives = [...parent.childNodes], wanted = [...model.childNodes];
    lives.slice(wanted.length).forEach(surplus => surplus.remove());
    wanted.forEach((fresh, i) => {
        const live = lives[i];
        if (!live) {
            parent.appendChild(fresh);
        } else if (live.nodeName !== fresh.nodeName) {
            live.replaceWith(fresh);
        } else if (live instanceof Element) {
            patchAttributes(/** @type {HTMLElement} */ (live), /** @type {HTMLElement} */ (fresh));
            patchChildren(live, fresh);
        } else if (live.nodeValue !== fresh.nodeValue) {
            live.nodeValue = fresh.nodeValue;
        }
    });
}

/**
 * Changes only what differs, so that focus, selection, scrolling and typing survive a refresh.
 * @param {Element} parent
 * @param {Child} content
 */
export function patch(parent, content) {
    patchChildren(parent, make('div', {}, content));
}

/** @param {'header' | 'trouble' | 'main' | 'notice'} id */
export function region(id) {
    return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Asks main.js to render the view again now. */
export function refresh() {
    window.dispatchEvent(new Event('refresh'));
}
