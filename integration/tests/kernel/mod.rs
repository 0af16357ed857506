mod bad_input;
mod grpc;
mod memory;
mod processes;
mod resize;
mod restart;
mod startup;
