#include "broker/base64.h"

#include <openssl/evp.h>

json_t *json_of_base64(struct bytes data)
{
    char *text = must_realloc(nullptr, data.len / 3 * 4 + 5);
    int len = EVP_EncodeBlock((unsigned char *)text, data.ptr, (int)data.len);
    json_t *value = json_stringn_nocheck(text, (size_t)len);
    free(text);
    return value;
}

bool base64_decode(struct bytes text, struct writer *out)
{
    /* OpenSSL takes a hyphen for the end of the text. */
    if (text.len > 0 && memchr(text.ptr, '-', text.len))
        return false;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    INVARIANT(decoder != nullptr);
    EVP_DecodeInit(decoder);
    writer_reserve(out, text.len);
    int len = 0, last_len = 0;
    uint8_t *to = out->data + out->len;
    bool is_valid = EVP_DecodeUpdate(decoder, to, &len, text.ptr, (int)text.len) >= 0 &&
                    EVP_DecodeFinal(decoder, to + len, &last_len) > 0;
    out->len += is_valid ? (size_t)(len + last_len) : 0;
    EVP_ENCODE_CTX_free(decoder);
    return is_valid;
}
