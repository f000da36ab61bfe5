"""One long stage, chosen by a variable, with every pin at its top."""

MONOLITH = """
    ARG BASE=example.com/base:1
    ARG GPU=b

    FROM $BASE AS sdk
    ARG GPU
    RUN echo RAN sdk && echo $GPU > /sdk

    FROM $BASE AS a
    FROM sdk AS b
    FROM sdk AS c

    FROM scratch AS sources
    COPY src /src

    FROM ${GPU}
    ARG AITER_COMMIT=a1
    # The transport.
    ARG MORI_COMMIT=m1
    ARG NIXL_COMMIT=n1
    RUN echo RAN aiter && echo $AITER_COMMIT > /aiter
    COPY --from=sources /src /src
    RUN echo RAN kernel && cat /src/* > /kernel
    RUN echo RAN mori && echo ${MORI_COMMIT} > /mori
    RUN echo RAN nixl && echo $NIXL_COMMIT $MORI_COMMIT > /nixl
"""
