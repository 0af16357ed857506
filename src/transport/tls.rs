//! Certificates for mutual TLS. Each end trusts its own CA file and nothing else.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::model::{Invalid, reject};

/// The limit keeps a wrong path, such as a device, from filling the memory.
const MAX_PEM_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, clap::Args)]
pub struct TlsFlags {
    /// For TCP: this program's certificate, in PEM
    #[arg(long = "tls-cert", global = true, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// For TCP: the certificate's private key
    #[arg(long = "tls-key", global = true, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// For TCP: the CA that signed the other end's certificate
    #[arg(long = "tls-ca", global = true, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

impl TlsFlags {
    pub fn or(self, other: Self) -> Self {
        Self { cert: self.cert.or(other.cert), key: self.key.or(other.key), ca: self.ca.or(other.ca) }
    }

    /// Checks that all three files are given and match each other. `address` is only for the error message.
    pub fn files(&self, address: impl Display) -> Result<TlsFiles, Invalid> {
        let Self { cert: Some(cert), key: Some(key), ca: Some(ca) } = self.clone() else {
            reject!("{address} is TCP, which needs mutual TLS: give --tls-cert, --tls-key and --tls-ca");
        };
        let files = TlsFiles { cert, key, ca };
        files.server_config()?;
        // AWS-LC seeds its generator from CPU jitter at its first use. On a slow machine that takes seconds, which
        // must not count against the deadline of a handshake.
        let _ = default_provider().secure_random.fill(&mut [0]);
        Ok(files)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsFiles {
    cert: PathBuf,
    key: PathBuf,
    ca: PathBuf,
}

impl TlsFiles {
    pub fn server_config(&self) -> Result<Arc<ServerConfig>, Invalid> {
        let provider = Arc::new(default_provider());
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.ca)? {
            roots.add(certificate).map_err(|why| file_error(&self.ca, why))?;
        }
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        let clients = clients.build().map_err(|why| file_error(&self.ca, why))?;
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?).map_err(|why| match why {
            pem::Error::NoItemsFound => file_error(&self.key, "it holds no unencrypted private key in PEM"),
            other => file_error(&self.key, other),
        })?;
        let chain = certificates(&self.cert)?;
        let mut config = (ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions())
        .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key))
        .map_err(|why| {
            file_error(
                &self.cert,
                format_args!("it cannot be used with the key {}: {why}", self.key.display()),
            )
        })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config))
    }

    pub fn client_config(&self) -> Result<ClientTlsConfig, Invalid> {
        let identity = Identity::from_pem(read(&self.cert)?, read(&self.key)?);
        Ok(ClientTlsConfig::new().identity(identity).ca_certificate(Certificate::from_pem(read(&self.ca)?)))
    }

    /// Returns the node's name. That is `chosen`, which must be in our certificate, or else the certificate's
    /// first DNS name.
    pub fn own_name(&self, chosen: Option<String>) -> Result<String, Invalid> {
        let names = certificates(&self.cert)?.first().map(names_in).unwrap_or_default();
        match (chosen, names.first()) {
            (_, None) => {
                Err(file_error(&self.cert, "it has no DNS name; put the node's name in its subjectAltName"))
            }
            (None, Some(first)) => Ok(first.clone()),
            (Some(chosen), _) if names.contains(&chosen) => Ok(chosen),
            (Some(chosen), _) => Err(file_error(
                &self.cert,
                format_args!("it is for {}, and the node is named {chosen:?}", names.join(", ")),
            )),
        }
    }
}

/// Returns the certificate's DNS names, except for wildcards.
pub fn names_in(certificate: &CertificateDer<'_>) -> Vec<String> {
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return Vec::new() };
    parsed.valid_dns_names().filter(|name| !name.starts_with('*')).map(str::to_lowercase).collect()
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    match CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(file_error(file, "it holds no certificate in PEM")),
        other => other.map_err(|why| file_error(file, why)),
    }
}

fn read(file: &Path) -> Result<Vec<u8>, Invalid> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_PEM_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| file_error(file, format_args!("cannot read it: {cause}")))?;
    if bytes.len() > MAX_PEM_BYTES {
        return Err(file_error(file, format_args!("it is larger than {} MiB", MAX_PEM_BYTES >> 20)));
    }
    Ok(bytes)
}

fn file_error(file: &Path, why: impl Display) -> Invalid {
    Invalid(why.to_string()).within(file.display())
}
